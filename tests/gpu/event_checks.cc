// What events cost, how exact they are, and where they may be used.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "gpu/rig.h"
#include "rankscope/cuda.h"

namespace conformance {
namespace {

using rankscope::cuda::PollingPause;
using rankscope::cuda::ScopedTimer;

void HostCost() {
  const Gpu gpu;
  CUevent first = gpu.Recorded(gpu.stream);
  CUevent second = gpu.Recorded(gpu.stream);
  const auto sync = [&] { gpu.Sync(); };
  float ms = 0;
  CUstreamCaptureStatus capture{};
  CUcontext context = nullptr;
  unsigned long long id = 0;
  const auto cost = [&](const char* what, const std::function<void()>& call) {
    Observe("%s: %.0f ns", what, CostNs(call, sync));
  };
  cost("cuEventRecord", [&] { CU(cuEventRecord)(second, gpu.stream); });
  cost("cuEventQuery", [&] { CU(cuEventQuery)(second); });
  cost("cuEventElapsedTime", [&] { CU(cuEventElapsedTime)(&ms, first, second); });
  cost("cuStreamIsCapturing", [&] { CU(cuStreamIsCapturing)(gpu.stream, &capture); });
  cost("cuStreamGetCtx", [&] { CU(cuStreamGetCtx)(gpu.stream, &context); });
  cost("cuStreamGetId", [&] { CU(cuStreamGetId)(gpu.stream, &id); });
  cost("cuCtxGetId", [&] { CU(cuCtxGetId)(context, &id); });
  cost("a launch, with no Recorder", [&] { gpu.Spin(0); });

  Recording recording;
  const auto timed_launch = [&] {
    const ScopedTimer timer("launch", gpu.stream);
    gpu.Spin(0);
  };
  for (int warm_up = 0; warm_up < 40; ++warm_up) {
    { const ScopedTimer timer("warm-up", gpu.stream); }
    recording.recorder.Flush();
  }
  cost("host cost of a timed scope", [&] { const ScopedTimer timer("empty", gpu.stream); });
  cost("a timed launch", timed_launch);
  {
    const PollingPause pause;
    cost("a timed launch, with polling paused", timed_launch);
  }
  Expect(
      Durations(recording, "empty").size() == 900 && Durations(recording, "launch").size() == 1800,
      "every timed scope became a row");

  // Queued behind a long kernel, so that the host's pace does not count.
  const auto chain_ns = [&](const std::function<void()>& link) {
    gpu.Spin(20 * kMs);
    CUevent start = gpu.Recorded(gpu.stream);
    for (int i = 0; i < 200; ++i) link();
    CUevent stop = gpu.Recorded(gpu.stream);
    gpu.Sync();
    return ElapsedNs(start, stop) / 200;
  };
  Observe("the GPU's time for a pair of events: %.0f ns",
          chain_ns(timed_launch) - chain_ns([&] { gpu.Spin(0); }));
}

void Accuracy() {
  const Gpu gpu;
  Recording recording;
  const std::map<std::string, std::int64_t> lengths = {
      {"10 us", 10 * kUs}, {"1 ms", kMs}, {"20 ms", 20 * kMs}};
  for (int round = 0; round < 9; ++round) {
    gpu.Spin(5 * kMs);  // The rest is queued before the GPU gets to it.
    for (int i = 0; i < 20; ++i) const ScopedTimer timer("empty", gpu.stream);
    for (const auto& [name, ns] : lengths) {
      const ScopedTimer timer(name, gpu.stream);
      gpu.Spin(ns);
    }
    gpu.Sync();
  }
  Observe("an empty pair: %.0f ns", Median(Durations(recording, "empty")));
  for (const auto& [name, ns] : lengths) {
    const std::vector<double> measured = Durations(recording, name);
    Observe("a kernel of %s: %.0f ns", name.c_str(), Median(measured));
    const auto length = static_cast<double>(ns);
    const double least = *std::min_element(measured.begin(), measured.end());
    Expect(std::abs(least - length) < 50 * kUs + 0.01 * length, "that is within 50 us and 1%");
  }

  std::set<double> values;
  for (int i = 0; i < 300; ++i) {
    CUevent start = gpu.Recorded(gpu.stream);
    CUevent stop = gpu.Recorded(gpu.stream);
    gpu.Sync();
    values.insert(std::round(ElapsedNs(start, stop)));
  }
  double tick = INFINITY;
  double previous = -HUGE_VAL;
  for (const double value : values) tick = std::min(tick, value - std::exchange(previous, value));
  Observe("the smallest step among %zu distinct durations: %.0f ns", values.size(), tick);
}

void ElapsedTimeCodes() {
  const Gpu gpu;
  CUevent early = gpu.Recorded(gpu.stream);
  gpu.Spin(kMs);
  CUevent late = gpu.Recorded(gpu.stream);
  gpu.Sync();
  float ms = NAN;
  const CUresult reversed = CU(cuEventElapsedTime)(&ms, late, early);
  Observe("a reversed pair: code %d, %g ms", reversed, ms);
  Expect(reversed != CUDA_SUCCESS || ms <= 0, "a reversed pair is not given as a positive time");
  Observe("an event that was never recorded: query %d, elapsed %d",
          CU(cuEventQuery)(gpu.NewEvent()), CU(cuEventElapsedTime)(&ms, early, gpu.NewEvent()));

  MUST(cudaEventElapsedTime(&ms, early, late));
  gpu.Spin(200 * kMs);
  CUevent pending = gpu.Recorded(gpu.stream);
  CU(cuEventElapsedTime)(&ms, early, gpu.NewEvent());
  Expect(cudaGetLastError() == cudaSuccess, "a failed driver call leaves the last error alone");
  const cudaError_t query = cudaEventQuery(pending);
  Observe("cudaEventQuery while pending: %d, last error %d", query, cudaGetLastError());
  const cudaError_t elapsed = cudaEventElapsedTime(&ms, early, pending);
  Observe("cudaEventElapsedTime while pending: %d, last error %d", elapsed, cudaGetLastError());
  gpu.Sync();

  const Gpu second(0, /*primary=*/false);
  CUevent foreign = second.Recorded(second.stream);
  second.Sync();
  Observe("two contexts on one GPU: elapsed %d, record on the other's stream %d",
          CU(cuEventElapsedTime)(&ms, early, foreign), CU(cuEventRecord)(foreign, gpu.stream));
}

void Contexts() {
  const Gpu gpu(ThisHost().gpus - 1, /*primary=*/false);
  const auto primaries = [] {
    int count = 0;
    for (int ordinal = 0; ordinal < ThisHost().gpus; ++ordinal) {
      CUdevice device = 0;
      unsigned flags = 0;
      int active = 0;
      MUST(CU(cuDeviceGet)(&device, ordinal));
      MUST(CU(cuDevicePrimaryCtxGetState)(device, &flags, &active));
      count += active;
    }
    return count;
  };

  Recording recording;
  std::thread([&] {
    { const ScopedTimer timer("k", gpu.stream); }
    CUcontext current = nullptr;
    MUST(CU(cuCtxGetCurrent)(&current));
    Expect(current == nullptr, "a timer leaves its thread without a context, as it found it");
  }).join();
  gpu.Sync();
  Expect(Durations(recording, "k").size() == 1, "that thread's timer became a row");
  Expect(primaries() == 0, "neither it nor the poller created a context");

  CUevent first = gpu.Recorded(gpu.stream);
  CUevent second = gpu.Recorded(gpu.stream);
  gpu.Sync();
  std::thread([&] {
    float ms = 0;
    CUevent made = nullptr;
    CUstreamCaptureStatus capture{};
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const auto see = [&](const char* call, CUresult result) {
      Observe("%s with no context: code %d, %d primary contexts", call, result, primaries());
    };
    see("cuEventCreate", CU(cuEventCreate)(&made, 0));
    see("cuEventQuery", CU(cuEventQuery)(first));
    see("cuEventElapsedTime", CU(cuEventElapsedTime)(&ms, first, second));
    see("cuStreamIsCapturing", CU(cuStreamIsCapturing)(gpu.stream, &capture));
    see("cuEventRecord", CU(cuEventRecord)(first, gpu.stream));
    see("cuEventDestroy", CU(cuEventDestroy)(second));
    see("cuThreadExchangeStreamCaptureMode", CU(cuThreadExchangeStreamCaptureMode)(&mode));
  }).join();
}

struct Bracket {
  CUevent event = nullptr;
  double middle_ns = 0;
  double width_ns = INFINITY;
};

/// The narrowest of several records between two readings of the host's clock.
Bracket Anchor(const Gpu& gpu, CUstream stream, const char* when) {
  Bracket best;
  std::vector<double> widths(21);
  for (double& width : widths) {
    CUevent event = gpu.NewEvent();
    const std::int64_t before_ns = NowNs();
    MUST(CU(cuEventRecord)(event, stream));
    while (CU(cuEventQuery)(event) == CUDA_ERROR_NOT_READY) {
    }
    width = static_cast<double>(NowNs() - before_ns);
    if (width < best.width_ns) best = {event, static_cast<double>(before_ns) + width / 2, width};
  }
  Observe("an anchor's width %s: least %.0f ns, median %.0f ns, most %.0f ns", when, best.width_ns,
          Median(widths), *std::max_element(widths.begin(), widths.end()));
  return best;
}

void Anchors() {
  const Gpu gpu;
  CUstream own = gpu.NewStream();
  const Bracket idle = Anchor(gpu, own, "when idle");
  const std::int64_t load_ns = (ThisHost().simulated ? 10 : 100) * kMs;
  std::vector<CUstream> streams(16);  // More than the default number of hardware queues.
  for (CUstream& stream : streams) stream = gpu.NewStream();
  for (int i = 0; i < 10; ++i) {
    for (CUstream stream : streams) gpu.Spin(stream, load_ns);
  }
  Anchor(gpu, own, "beside 16 busy streams");
  MUST(CU(cuCtxSynchronize)());
  SleepNs(20 * load_ns);
  const Bracket later = Anchor(gpu, own, "afterwards");
  const double host_ns = later.middle_ns - idle.middle_ns;
  Observe("drift over %.1f s: %.1f ppm, give or take %.1f", host_ns / 1e9,
          1e6 * (ElapsedNs(idle.event, later.event) / host_ns - 1),
          1e6 * (idle.width_ns + later.width_ns) / 2 / host_ns);

  Recording recording;
  { const ScopedTimer timer("warm-up", gpu.stream); }
  {
    const rankscope::ScopedTimer host("host");
    gpu.Spin(50 * kMs);
    { const ScopedTimer timer("gpu", gpu.stream); }
    gpu.Sync();
  }
  std::map<std::string, Row> rows;
  for (const Row& row : recording.Rows("spans")) rows[row.Text("name").value()] = row;
  const auto slack_ns = std::llround(recording.Rows("counters").at(0).Real("value").value());
  const std::int64_t at_ns = *rows.at("gpu").Int("start_ns") - *rows.at("host").Int("start_ns");
  Observe("a scope behind a 50 ms kernel starts at %ld ns, give or take %lld", at_ns, slack_ns);
  Expect(at_ns + slack_ns >= 50 * kMs && at_ns - slack_ns <= *rows.at("host").Int("duration_ns"),
         "that is after the kernel, and before the host saw the stream finish");
}

void Blocking() {
  const Gpu gpu;
  CUstream own = gpu.NewStream();
  CUevent first = gpu.Recorded(own);
  CUevent second = gpu.Recorded(own);
  CUevent spare = gpu.NewEvent();
  MUST(CU(cuCtxSynchronize)());
  const std::int64_t spin_ns = (ThisHost().simulated ? 20 : 300) * kMs;
  CUdeviceptr memory = 0;
  CUevent doomed = nullptr;
  CUstreamCaptureStatus capture{};
  float ms = 0;
  using Named = std::pair<const char*, std::function<void()>>;
  const std::vector<Named> rivals = {{"nothing", [] {}},
                                     {"cuMemFree",
                                      [&] {
                                        CU(cuMemFree)
                                        (std::exchange(memory, 0));
                                      }},
                                     {"cuModuleLoadData", [&] { gpu.LoadKernels(); }}};
  const std::vector<Named> calls = {{"record",
                                     [&] {
                                       CU(cuEventRecord)
                                       (spare, own);
                                     }},
                                    {"query",
                                     [&] {
                                       CU(cuEventQuery)
                                       (first);
                                     }},
                                    {"elapsed",
                                     [&] {
                                       CU(cuEventElapsedTime)
                                       (&ms, first, second);
                                     }},
                                    {"is-capturing",
                                     [&] {
                                       CU(cuStreamIsCapturing)
                                       (own, &capture);
                                     }},
                                    {"create", [&] { gpu.NewEvent(); }},
                                    {"create-stream", [&] { gpu.NewStream(); }},
                                    {"destroy", [&] {
                                       CU(cuEventDestroy)
                                       (doomed);
                                     }}};

  Recording recording;
  for (const Named& rival : rivals) {
    std::string waits;
    for (const Named& call : calls) {
      if (memory == 0) MUST(CU(cuMemAlloc)(&memory, 64 << 20));
      {
        const ScopedTimer timer("spin", gpu.stream);
        gpu.Spin(spin_ns);
      }
      doomed = gpu.Recorded(gpu.stream);
      std::thread other([&] {
        gpu.Bind();
        rival.second();
      });
      SleepNs(spin_ns / 10);
      const std::int64_t start_ns = NowNs();
      call.second();
      waits += std::string(" ") + call.first + " " + std::to_string((NowNs() - start_ns) / kUs);
      other.join();
      gpu.Sync();
    }
    Observe("us behind a %ld ms kernel, another thread in %s:%s", spin_ns / kMs, rival.first,
            waits.c_str());
  }
  Expect(Durations(recording, "spin").size() == rivals.size() * calls.size(),
         "every timed kernel became a row");
}

void TwoGpus() {
  const Gpu first(0);
  CUevent on_first = first.Recorded(first.stream);
  first.Sync();
  const Gpu second(1);
  CUevent on_second = second.Recorded(second.stream);
  second.Sync();
  float ms = 0;
  Observe("with the other GPU current: query %d", CU(cuEventQuery)(on_first));
  Observe("across GPUs: elapsed %d", CU(cuEventElapsedTime)(&ms, on_second, on_first));
  Observe("across GPUs: record %d", CU(cuEventRecord)(on_second, first.stream));

  Recording recording;
  {
    const ScopedTimer outer("k", first.stream);
    const ScopedTimer inner("k", second.stream);
    second.Spin(kMs);
    first.Bind();
    first.Spin(kMs);
  }
  first.Sync();
  second.Bind();
  second.Sync();
  std::set<std::string> devices;
  for (const Row& row : recording.Rows("spans")) {
    if (row.Int("duration_ns") > 900 * kUs) devices.insert(row.Text("device").value());
  }
  Expect(devices.size() == 2, "one thread timed a kernel on each GPU, whichever was current");
}

}  // namespace

std::vector<Check> EventChecks() {
  return {
      {"host-cost", "What do the calls, a timed scope and polling cost?", 1, HostCost},
      {"accuracy", "How fine is the clock, and are kernels of known length timed right?", 1,
       Accuracy},
      {"elapsed-time", "What do reversed, pending and foreign events give?", 1, ElapsedTimeCodes},
      {"contexts", "Which calls need a context, and does the library create none?", 1, Contexts},
      {"anchors", "How well can GPU times be placed on the host's clock?", 1, Anchors},
      {"blocking", "Which calls wait for a kernel, a free or a module load?", 1, Blocking},
      {"two-gpus", "What happens across GPUs, and can one thread time both?", 2, TwoGpus},
  };
}

}  // namespace conformance
