// Events and graph capture.

#include <cmath>
#include <thread>

#include "gpu/rig.h"
#include "rankscope/cuda.h"

namespace conformance {
namespace {

using rankscope::cuda::ScopedTimer;

/// Null if something invalidated the capture.
CUgraph Capture(const Gpu& gpu, const std::function<void()>& body) {
  MUST(CU(cuStreamBeginCapture)(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  body();
  CUgraph graph = nullptr;
  return CU(cuStreamEndCapture)(gpu.stream, &graph) == CUDA_SUCCESS ? graph : nullptr;
}

CUgraphExec Instantiate(CUgraph graph) {
  if (graph == nullptr) Fail("the capture was invalidated");
  CUgraphExec exec = nullptr;
  MUST(CU(cuGraphInstantiateWithFlags)(&exec, graph, 0));
  return exec;
}

void OtherThreads() {
  const Gpu gpu;
  CUstream other = gpu.NewStream();
  CUevent first = gpu.Recorded(other);
  CUevent second = gpu.Recorded(other);
  CUevent spare = nullptr;
  CUstream made = nullptr;
  MUST(CU(cuCtxSynchronize)());
  float ms = 0;
  const std::vector<std::pair<const char*, std::function<CUresult()>>> calls = {
      {"cuEventCreate", [&] { return CU(cuEventCreate)(&spare, 0); }},
      {"cuEventRecord", [&] { return CU(cuEventRecord)(spare, other); }},
      {"cuEventQuery", [&] { return CU(cuEventQuery)(first); }},
      {"cuEventElapsedTime", [&] { return CU(cuEventElapsedTime)(&ms, first, second); }},
      {"cuEventDestroy", [&] { return CU(cuEventDestroy)(spare); }},
      {"cuStreamCreate", [&] { return CU(cuStreamCreate)(&made, CU_STREAM_NON_BLOCKING); }}};
  const char* const modes[] = {"global", "thread-local", "relaxed"};

  bool relaxed_is_safe = true;
  for (const auto& call : calls) {
    std::string found;
    for (int mode_number = 0; mode_number < 3; ++mode_number) {
      spare = gpu.NewEvent();
      CUresult result = CUDA_SUCCESS;
      CUgraph graph = Capture(gpu, [&] {
        gpu.Spin(0);
        std::thread([&] {
          gpu.Bind();
          auto mode = static_cast<CUstreamCaptureMode>(mode_number);
          MUST(CU(cuThreadExchangeStreamCaptureMode)(&mode));
          result = call.second();
        }).join();
      });
      found += std::string(" ") + modes[mode_number] + " " + std::to_string(result) +
               (graph != nullptr ? ";" : " and breaks it;");
      if (mode_number == 2) relaxed_is_safe &= result == CUDA_SUCCESS && graph != nullptr;
    }
    Observe("%s from another thread:%s", call.first, found.c_str());
  }
  Expect(relaxed_is_safe, "a relaxed thread may make all of these calls");

  CUresult during = CUDA_SUCCESS;
  CUevent captured = gpu.NewEvent();
  CUgraph queried = Capture(gpu, [&] {
    MUST(CU(cuEventRecord)(captured, gpu.stream));
    during = CU(cuEventQuery)(captured);
  });
  Observe("a query of a captured event: %d%s", during, queried != nullptr ? "" : " and breaks it");
  CUgraphExec exec = Instantiate(Capture(gpu, [&] {
    MUST(CU(cuEventRecord)(first, gpu.stream));
    gpu.Spin(kMs);
    MUST(CU(cuEventRecord)(second, gpu.stream));
  }));
  MUST(CU(cuGraphLaunch)(exec, gpu.stream));
  gpu.Sync();
  Observe("captured events after a replay: query %d, elapsed %d", CU(cuEventQuery)(second),
          CU(cuEventElapsedTime)(&ms, first, second));
}

void TimersAndGraphs() {
  const Gpu gpu;
  CUstream timed = gpu.NewStream();
  Recording recording;
  constexpr std::size_t kCaptures = 1000;
  std::size_t whole = 0;
  for (std::size_t i = 0; i < kCaptures; ++i) {
    CUgraph graph = Capture(gpu, [&] {
      {
        const ScopedTimer timer("beside", timed);
        gpu.Spin(timed, 300 * kUs);
      }
      const ScopedTimer timer("inside", gpu.stream);
      gpu.Spin(0);
      SleepNs(100 * kUs);  // So that the poller mostly wakes during a capture.
    });
    if (graph != nullptr && CU(cuGraphDestroy)(graph) == CUDA_SUCCESS) ++whole;
  }
  MUST(CU(cuCtxSynchronize)());
  Expect(whole == kCaptures, "1000 global captures survive pending timers");
  Expect(Durations(recording, "beside").size() == kCaptures, "the timers beside them became rows");
  Expect(Dropped("gpu_capture") == kCaptures, "the timers inside them were counted as dropped");

  CUgraphExec exec = Instantiate(Capture(gpu, [&] { gpu.Spin(200 * kUs); }));
  for (int i = 0; i < 100; ++i) {
    const ScopedTimer timer("replay", gpu.stream);
    MUST(CU(cuGraphLaunch)(exec, gpu.stream));
  }
  gpu.Sync();
  const std::vector<double> replays = Durations(recording, "replay");
  Observe("a replay of a 200 us kernel: %.0f ns", Median(replays));
  Expect(replays.size() == 100 && Median(replays) > 190 * kUs, "100 timed replays give 100 rows");
}

void ExternalEvents() {
  const Gpu gpu;
  CUevent start = gpu.NewEvent();
  CUevent stop = gpu.NewEvent();
  Observe("an external record outside a capture: %d",
          CU(cuEventRecordWithFlags)(gpu.NewEvent(), gpu.stream, CU_EVENT_RECORD_EXTERNAL));
  CUgraphExec exec = Instantiate(Capture(gpu, [&] {
    MUST(CU(cuEventRecordWithFlags)(start, gpu.stream, CU_EVENT_RECORD_EXTERNAL));
    gpu.Spin(20 * kMs);
    MUST(CU(cuEventRecordWithFlags)(stop, gpu.stream, CU_EVENT_RECORD_EXTERNAL));
  }));
  const auto see = [&](const char* when) {
    float ms = NAN;
    const CUresult elapsed = CU(cuEventElapsedTime)(&ms, start, stop);
    Observe("%s: query of start %d, of stop %d; elapsed %d, %g ms", when, CU(cuEventQuery)(start),
            CU(cuEventQuery)(stop), elapsed, ms);
    return ms;
  };
  see("before any replay");
  for (int i = 0; i < 3; ++i) MUST(CU(cuGraphLaunch)(exec, gpu.stream));
  SleepNs(30 * kMs);
  see("during the second of three");
  gpu.Sync();
  Expect(see("after all three") > 19, "external events time the last replay");
}

}  // namespace

std::vector<Check> CaptureChecks() {
  return {
      {"capture-threads", "Which calls break another thread's capture?", 1, OtherThreads},
      {"capture-timers", "Do timers and graphs leave each other alone?", 1, TimersAndGraphs},
      {"external-events", "What do a graph's own events report?", 1, ExternalEvents},
  };
}

}  // namespace conformance
