// Compiled as `nvcc --default-stream per-thread` would, and linked with code that is not.

#include <cuda.h>  // First: the doubles have no per-thread spellings of the driver's calls.

#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "cpp/gpu/gpu_fixture.h"

namespace rankscope::test {
namespace {

using PerThreadDefault = GpuTest;

TEST_F(PerThreadDefault, StreamZeroMeansWhatTheCallerWasCompiledFor) {
  Start();
  Use(0);
  {
    const cuda::ScopedTimer timer("k", nullptr);
    doubles::Launch(CU_STREAM_PER_THREAD, 5 * kUs);
  }
  doubles::Advance(kMs);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList{5 * kUs});
}

}  // namespace
}  // namespace rankscope::test
