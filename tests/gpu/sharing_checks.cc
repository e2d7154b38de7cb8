// Set-ups in which streams share less, or more, than usual.

#include <cmath>
#include <cstdlib>

#include "gpu/rig.h"
#include "rankscope/cuda.h"

namespace conformance {
namespace {

void TimeSpin(const Gpu& gpu, const char* name, CUstream stream, std::int64_t ns) {
  const rankscope::cuda::ScopedTimer timer(name, stream);
  gpu.Spin(stream, ns);
}

void ExpectLength(Recording& recording, const std::string& name, std::int64_t ns) {
  const double measured = Median(Durations(recording, name));
  Observe("%s, of %ld us: %.0f ns", name.c_str(), ns / kUs, measured);
  const auto length = static_cast<double>(ns);
  Expect(std::abs(measured - length) < 100 * kUs + 0.01 * length, "that is within 100 us and 1%");
}

void GreenContexts() {
#if CUDA_VERSION >= 12050
  const Gpu gpu;
  CUdevResource all{};
  CUdevResource part{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  unsigned groups = 1;
  MUST(CU(cuDeviceGetDevResource)(gpu.device, &all, CU_DEV_RESOURCE_TYPE_SM));
  MUST(CU(cuDevSmResourceSplitByCount)(&part, &groups, &all, nullptr, 0, 8));
  MUST(CU(cuDevResourceGenerateDesc)(&description, &part, 1));
  MUST(CU(cuGreenCtxCreate)(&green, description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM));
  MUST(CU(cuGreenCtxStreamCreate)(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  MUST(CU(cuCtxFromGreenCtx)(&context, green));
  Expect(CU(cuEventRecord)(gpu.NewEvent(), stream) == CUDA_SUCCESS,
         "a green context's stream takes the primary context's events");

  MUST(CU(cuCtxSetCurrent)(context));
  Recording recording;
  for (int i = 0; i < 9; ++i) {
    TimeSpin(gpu, "a kernel on its stream", stream, kMs);
    MUST(CU(cuStreamSynchronize)(stream));
    TimeSpin(gpu, "a kernel on its default stream", nullptr, kMs);
    MUST(CU(cuStreamSynchronize)(nullptr));
  }
  ExpectLength(recording, "a kernel on its stream", kMs);
  ExpectLength(recording, "a kernel on its default stream", kMs);
  CUcontext current = nullptr;
  MUST(CU(cuCtxGetCurrent)(&current));
  Expect(current == context, "it is still current on its thread");
#else
  Skip("this was built with a CUDA before 12.5");
#endif
}

/// As Megatron-LM sets it. The library's private stream then shares the job's one queue.
void OneConnection() {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
  const Gpu gpu;
  CUstream other = gpu.NewStream();
  Recording recording;

  // The poller's first anchor is recorded behind the long kernel.
  constexpr std::int64_t kLongNs = 1000 * kMs;
  const std::int64_t began_ns = NowNs();
  {
    const rankscope::ScopedTimer host("host");
    const rankscope::cuda::PollingPause pause;
    TimeSpin(gpu, "a short kernel", gpu.stream, kMs);
    gpu.Sync();
    TimeSpin(gpu, "a long kernel", other, kLongNs);
  }
  const bool reported = Durations(recording, "a short kernel").size() == 1;
  const std::int64_t waited_ns = NowNs() - began_ns;
  Observe("a finished row, beside a kernel of 1 s, took %ld us", waited_ns / kUs);
  Expect(reported && waited_ns < kLongNs, "the poller does not wait for the shared queue");
  MUST(CU(cuCtxSynchronize)());
  ExpectLength(recording, "a long kernel", kLongNs);
  const std::vector<Row> rows = recording.Rows("spans");
  const auto start_of = [&](const char* name) {
    for (const Row& row : rows) {
      if (row.Text("name") == name) return row.Int("start_ns").value();
    }
    Fail(std::string("there is no row for ") + name);
  };
  const std::int64_t at_ns = start_of("a short kernel") - start_of("host");
  Observe("it is placed %ld us into the host's scope", at_ns / kUs);
  Expect(at_ns > -kMs && at_ns < waited_ns, "that is between its launch and its report");

  // A stop event waits for its kernel, and may hold up what is behind it in the queue.
  for (const bool timed : {false, true}) {
    const std::int64_t start_ns = NowNs();
    for (CUstream stream : {gpu.stream, other}) {
      timed ? TimeSpin(gpu, "overlap", stream, 50 * kMs) : gpu.Spin(stream, 50 * kMs);
    }
    MUST(CU(cuCtxSynchronize)());
    Observe("two kernels of 50 ms on two streams, %s: %ld us", timed ? "timed" : "untimed",
            (NowNs() - start_ns) / kUs);
  }
  for (const double ns : Durations(recording, "overlap")) Observe("one's row: %.0f ns", ns);
}

}  // namespace

std::vector<Check> SharingChecks() {
  return {
      {"green-contexts", "Are a green context's streams timed from its primary context?", 1,
       GreenContexts},
      {"one-connection", "What do timers do under CUDA_DEVICE_MAX_CONNECTIONS=1?", 1,
       OneConnection},
  };
}

}  // namespace conformance
