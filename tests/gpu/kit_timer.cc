// Lets the kit's Python put a cuda::ScopedTimer around kernels that PyTorch's profiler also times.

#include "rankscope/cuda.h"
#include "rankscope/recorder.h"

/// Calls `launch` with 0 to `count` - 1, each inside a timer, and then `wait`.
extern "C" [[gnu::visibility("default")]] void TimeLaunches(rankscope::cuda::Stream stream,
                                                            int count, void (*launch)(int),
                                                            void (*wait)()) {
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  for (int i = 0; i < count; ++i) {
    const rankscope::cuda::ScopedTimer timer("kernel", stream);
    launch(i);
  }
  wait();
}
