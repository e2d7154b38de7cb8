// Events and graph capture.

#include <cmath>
#include <optional>
#include <thread>
#include <utility>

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

void ScopesInGraphs() {
  const Gpu gpu;
  Recording recording;
  std::optional<rankscope::cuda::GraphTimers> timers;
  const auto build = [&](bool timed) {
    return Instantiate(Capture(gpu, [&] {
      if (timed) timers.emplace(gpu.stream);
      const ScopedTimer outer("outer", gpu.stream);
      gpu.Spin(300 * kUs);
      const ScopedTimer inner("inner", gpu.stream);
      gpu.Spin(200 * kUs);
    }));
  };
  CUgraphExec plain = build(false);
  CUgraphExec exec = build(true);
  const auto replay = [&] { MUST(timers->Launch(CU(cuGraphLaunch), exec, gpu.stream)); };

  // The second round uses events that still carry the first one's stamps, and times other work.
  constexpr std::size_t kReplays = 100;
  for (std::size_t round = 1; round <= 2; ++round) {
    gpu.Spin(200 * kMs);
    for (std::size_t i = 0; i < kReplays; ++i) {
      replay();
      MUST(CU(cuGraphLaunch)(exec, gpu.stream));
    }
    const std::size_t early = Durations(recording, "inner").size() - (round - 1) * kReplays;
    Observe("rows before the stream was waited for: %zu", early);
    gpu.Sync();
    Expect(Durations(recording, "inner").size() == round * kReplays,
           "100 queued replays give 100 rows, and launches that bypass the wrapper none");
  }
  for (const auto& [name, ns] : {std::pair{"outer", 500 * kUs}, std::pair{"inner", 200 * kUs}}) {
    const std::vector<double> measured = Durations(recording, name);
    const double median = Median(measured);
    Observe("a scope of %ld us: %.0f ns", ns / kUs, median);
    Expect(std::abs(median - static_cast<double>(ns)) < 50 * kUs, "that is within 50 us");
  }

  gpu.Spin(500 * kMs);
  const std::int64_t queued_ns = NowNs();
  replay();
  const bool waited = Durations(recording, "inner").size() == 2 * kReplays;
  Expect(waited || NowNs() - queued_ns > 400 * kMs, "a queued replay is not read from old stamps");

  const auto sync = [&] { gpu.Sync(); };
  const auto bare = [&] { MUST(CU(cuGraphLaunch)(plain, gpu.stream)); };
  sync();
  Observe("host cost of a launch: %.0f ns, and with two timed scopes %.0f ns", CostNs(bare, sync),
          CostNs(replay, sync));
}

void ScopesInBranches() {
  const Gpu gpu;
  CUstream side = gpu.NewStream();
  CUevent fork = gpu.NewEvent();
  CUevent join = gpu.NewEvent();
  Recording recording;
  std::optional<rankscope::cuda::GraphTimers> timers;
  CUgraphExec exec = Instantiate(Capture(gpu, [&] {
    timers.emplace(gpu.stream);
    MUST(CU(cuEventRecord)(fork, gpu.stream));
    MUST(CU(cuStreamWaitEvent)(side, fork, 0));
    for (CUstream stream : {gpu.stream, side}) {
      const ScopedTimer timer(stream == side ? "side" : "main", stream);
      gpu.Spin(stream, stream == side ? kMs : 2 * kMs);
    }
    MUST(CU(cuEventRecord)(join, side));
    MUST(CU(cuStreamWaitEvent)(gpu.stream, join, 0));
  }));
  for (int i = 0; i < 20; ++i) MUST(timers->Launch(CU(cuGraphLaunch), exec, gpu.stream));
  MUST(CU(cuCtxSynchronize)());
  const std::vector<double> trunk = Durations(recording, "main");
  const std::vector<double> branch = Durations(recording, "side");
  Observe("branches of 2 ms and 1 ms: %.0f ns and %.0f ns", Median(trunk), Median(branch));
  Expect(trunk.size() == 20 && branch.size() == 20, "each branch has a row for each replay");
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
      {"graph-scopes", "Does a scope inside a graph get a row for each replay?", 1, ScopesInGraphs},
      {"graph-branches", "And on a stream that joined the capture?", 1, ScopesInBranches},
      {"external-events", "What do a graph's own events report?", 1, ExternalEvents},
  };
}

}  // namespace conformance
