// The ends of a context: reset, fork, exit and a fault.

#include <cstdlib>

#include "gpu/rig.h"
#include "rankscope/cuda.h"

namespace conformance {
namespace {

using rankscope::cuda::ScopedTimer;

void TimeKernel(const Gpu& gpu, const char* name, std::int64_t ns = 100 * kUs) {
  const ScopedTimer timer(name, gpu.stream);
  gpu.Spin(ns);
}

void Reset() {
  Recording recording;
  const Gpu before;
  unsigned long long first_id = 0;
  unsigned long long id = 0;
  MUST(CU(cuCtxGetId)(before.context, &first_id));
  TimeKernel(before, "k");
  before.Sync();
  Expect(rankscope::cuda::ReleaseDevice(0, rankscope::test::kPatience), "the library lets go");
  MUST(CU(cuDevicePrimaryCtxReset)(before.device));
  Observe("cuCtxGetId after a reset: code %d", CU(cuCtxGetId)(before.context, &id));

  const Gpu after;
  MUST(CU(cuCtxGetId)(after.context, &id));
  Observe("the new context has %s handle and %s id",
          after.context == before.context ? "the same" : "another",
          id == first_id ? "the same" : "another");
  TimeKernel(after, "k");
  after.Sync();
  Expect(Durations(recording, "k").size() == 2, "kernels before and after it became rows");
}

void Fork() {
  Recording recording;
  int count = 0;
  const CUresult before = CU(cuDeviceGetCount)(&count);
  Observe("cuDeviceGetCount before cuInit: %d", before);
  { const ScopedTimer timer("early", nullptr); }
  Expect(CU(cuDeviceGetCount)(&count) == before, "a timer does not initialise CUDA");

  const Gpu gpu;
  TimeKernel(gpu, "k", 50 * kMs);
  const int status = Reap(Spawn([&] {
    { const ScopedTimer timer("child", gpu.stream); }
    Observe("in a child: cuInit %d", CU(cuInit)(0));
    Observe("in a child: cuDeviceGetCount %d", CU(cuDeviceGetCount)(&count));
  }));
  gpu.Sync();
  Expect(status == 0, "a child that has a timer neither hangs nor crashes");
  Expect(Durations(recording, "k").size() == 1, "the parent's kernel became one row");
}

void Exit() {
  const int status = Reap(Spawn([] {
    // Registered first, so it runs after the handlers of CUDA and of the library.
    std::atexit([] {
      int count = 0;
      Observe("cuDeviceGetCount late in exit: %d", CU(cuDeviceGetCount)(&count));
    });
    const Recording recording;
    const Gpu gpu;
    for (int i = 0; i < 200; ++i) TimeKernel(gpu, "k", kMs);
    SleepNs(20 * kMs);
    std::exit(0);
  }));
  Expect(status == 0, "exit with timers in flight ends with status 0");
}

void Fault() {
  const Gpu gpu;
  Recording recording;
  CUevent first = gpu.Recorded(gpu.stream);
  CUevent second = gpu.Recorded(gpu.stream);
  TimeKernel(gpu, "before");
  gpu.Sync();
  Expect(Durations(recording, "before").size() == 1, "a kernel before the fault became a row");
  {
    const ScopedTimer timer("faulting", gpu.stream);
    gpu.Spin(20 * kMs);
    gpu.Fault();
  }
  Observe("cuStreamSynchronize: %d", CU(cuStreamSynchronize)(gpu.stream));
  float ms = 0;
  CUevent made = nullptr;
  CUcontext context = nullptr;
  Observe("afterwards: query %d, elapsed %d", CU(cuEventQuery)(first),
          CU(cuEventElapsedTime)(&ms, first, second));
  Observe("afterwards: create %d, record %d, cuStreamGetCtx %d", CU(cuEventCreate)(&made, 0),
          CU(cuEventRecord)(first, gpu.stream), CU(cuStreamGetCtx)(gpu.stream, &context));

  Expect(recording.Rows("spans").back().Text("status") == "failed",
         "the faulting scope is `failed`");
  { const ScopedTimer timer("after", gpu.stream); }
  Expect(recording.Rows("pending").empty() && Dropped("gpu_error") == 1,
         "a later timer is counted as dropped, and nothing stays pending");
}

}  // namespace

std::vector<Check> LifetimeChecks() {
  return {
      {"reset", "Can a released GPU be reset and timed again?", 1, Reset},
      {"fork", "What does a child process get?", 1, Fork},
      {"exit", "Is it safe to exit with timers in flight?", 1, Exit},
      {"fault", "What follows a kernel that traps?", 1, Fault},
  };
}

}  // namespace conformance
