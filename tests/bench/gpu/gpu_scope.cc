// bench_gpu_scope BURSTS times empty CUDA-timed scopes on the driver's double, in turns with the
// driver calls that a scope makes. It records as the environment says.

#include <cuda.h>

#include <cstdlib>
#include <vector>

#include "bench/recording/bursts.h"
#include "doubles/control.h"
#include "rankscope/cuda.h"
#include "rankscope/recorder.h"

namespace doubles = rankscope::doubles;

int main(int argc, char** argv) {
  const int bursts = argc == 2 ? std::atoi(argv[1]) : 0;
  if (bursts < 1) return 2;
  doubles::Behaviour behaviour;
  behaviour.manual_clock = true;
  doubles::Reset(behaviour);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuEventCreate(&event, CU_EVENT_DEFAULT);

  rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const rankscope::Name name("gemm");
  const auto scope = [&] { const rankscope::cuda::ScopedTimer timer(name, stream); };
  const auto driver_calls = [&] {
    CUstreamCaptureStatus capture{};
    unsigned long long id = 0;
    cuStreamGetCtx(stream, &context);
    cuStreamGetId(stream, &id);
    for (int end = 0; end < 2; ++end) {
      cuCtxGetCurrent(&context);
      cuCtxGetId(context, &id);
      cuStreamIsCapturing(stream, &capture);
      cuEventRecord(event, stream);
    }
  };
  for (int warm_up = 0; warm_up < 40; ++warm_up) {
    scope();
    recorder.Flush();
  }

  // The poller is paused during each burst, or the figure would be that of the double's one lock.
  std::vector<double> floor_ns, driver_ns, scope_ns, own_ns;
  const std::int64_t created = doubles::Calls("cuEventCreate");
  std::int64_t records = 0;
  std::int64_t calls = 0;
  std::int64_t mirrored_calls = 0;
  for (int burst = 0; burst < bursts; ++burst) {
    {
      const rankscope::cuda::PollingPause pause;
      floor_ns.push_back(bench::Time([] { bench::Floor(); }));
      mirrored_calls -= doubles::Calls("*");
      driver_ns.push_back(bench::Time(driver_calls));
      mirrored_calls += doubles::Calls("*");
      records -= doubles::Calls("cuEventRecord");
      calls -= doubles::Calls("*");
      scope_ns.push_back(bench::Time(scope));
      records += doubles::Calls("cuEventRecord");
      calls += doubles::Calls("*");
      own_ns.push_back(scope_ns.back() - driver_ns.back());
    }
    recorder.Flush();
  }

  const double scopes = static_cast<double>(bursts) * bench::kBurst;
  bench::Print("floor_ns", bench::Quantile(floor_ns, 0.5));
  bench::Print("scope_ns", bench::Quantile(scope_ns, 0.5));
  bench::Print("own_ns", bench::Quantile(own_ns, 0.5));
  bench::Print("records", static_cast<double>(records) / scopes);
  bench::Print("calls", static_cast<double>(calls) / scopes);
  bench::Print("created", doubles::Calls("cuEventCreate") - created);

  bench::Print("recorded", recorder.Stop().recorded);
  return calls == mirrored_calls ? 0 : 1;  // Otherwise the wrong amount was subtracted.
}
