// The double's traps must really spring, or the tests that avoid them would prove nothing.

#include <cuda_runtime_api.h>

#include <thread>

#include "cpp/gpu/gpu_fixture.h"

namespace rankscope::test {
namespace {

class DriverDouble : public DoubleTest {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    Boot();
    stream = NewStream(0);
  }

  static CUevent NewEvent(unsigned flags = CU_EVENT_DEFAULT) {
    CUevent event = nullptr;
    EXPECT_CU(cuEventCreate(&event, flags));
    return event;
  }

  CUevent Recorded(unsigned flags = CU_EVENT_DEFAULT) {
    CUevent event = NewEvent(flags);
    EXPECT_CU(cuEventRecord(event, stream));
    return event;
  }

  static float Elapsed(CUevent from, CUevent to) {
    float ms = -1;
    EXPECT_CU(cuEventElapsedTime(&ms, from, to));
    return ms;
  }

  CUstream stream = nullptr;
};

TEST_F(DriverDouble, QueryAndElapsedTimeGiveTheDocumentedCodes) {
  CUevent never = NewEvent();
  CUevent untimed = Recorded(CU_EVENT_DISABLE_TIMING);
  CUevent done = Recorded();
  doubles::Launch(stream, kMs);
  CUevent pending = Recorded();
  Use(1);
  CUevent foreign = NewEvent();
  EXPECT_EQ(cuEventRecord(foreign, stream), 400);
  EXPECT_CU(cuEventRecord(foreign, nullptr));
  Use(0);

  EXPECT_EQ(cuEventQuery(never), 0);
  EXPECT_EQ(cuEventQuery(pending), 600);
  float ms = -1;
  EXPECT_EQ(cuEventElapsedTime(&ms, done, never), 400);
  EXPECT_EQ(cuEventElapsedTime(&ms, untimed, done), 400);
  EXPECT_EQ(cuEventElapsedTime(&ms, done, foreign), 400);
  EXPECT_EQ(cuEventElapsedTime(&ms, done, pending), 600);
  EXPECT_EQ(ms, -1);
}

TEST_F(DriverDouble, RecordOverwritesUnlessItFails) {
  CUevent start = Recorded();
  CUevent stop = Recorded();
  doubles::Advance(2 * kMs);
  doubles::Fail("cuEventRecord", CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuEventRecord(stop, stream), 1);
  EXPECT_EQ(Elapsed(start, stop), 0);
  EXPECT_CU(cuEventRecord(stop, stream));
  EXPECT_EQ(Elapsed(start, stop), 2);
}

TEST_F(DriverDouble, ClockTicksDriftsAndRoundsToAFloat) {
  doubles::Behaviour realistic;
  realistic.manual_clock = true;
  Boot(realistic);
  stream = NewStream(0);
  CUevent origin = Recorded();
  doubles::Advance(700);
  EXPECT_FLOAT_EQ(Elapsed(origin, Recorded()), 0.0005F);
  doubles::Advance(24 * kHour);
  const float day_ms = Elapsed(origin, Recorded());
  EXPECT_NEAR(day_ms, 86'400'000 + 8640, 8);
  doubles::Advance(10 * kUs);
  EXPECT_EQ(Elapsed(origin, Recorded()), day_ms);
}

TEST_F(DriverDouble, CapturedEventHasNoStampButAnExternalOneIsRestamped) {
  CUevent start = Recorded();
  CUevent plain = NewEvent();
  CUevent external = NewEvent();
  EXPECT_NE(cuEventRecordWithFlags(external, stream, CU_EVENT_RECORD_EXTERNAL), CUDA_SUCCESS);
  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  EXPECT_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  doubles::Launch(stream, kMs);
  EXPECT_CU(cuEventRecord(plain, stream));
  EXPECT_CU(cuEventRecordWithFlags(external, stream, CU_EVENT_RECORD_EXTERNAL));
  EXPECT_CU(cuStreamEndCapture(stream, &graph));
  EXPECT_CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
  for (int replay = 1; replay <= 2; ++replay) {
    EXPECT_CU(cuGraphLaunch(exec, stream));
    doubles::Advance(kMs);
    EXPECT_EQ(Elapsed(start, external), replay);
    EXPECT_EQ(cuEventQuery(plain), 907);
  }
  EXPECT_CU(cuGraphExecDestroy(exec));
  EXPECT_CU(cuGraphDestroy(graph));
}

TEST_F(DriverDouble, QueryBreaksACaptureAsTheThreadsModeSays) {
  CUevent event = Recorded();
  for (const bool own_thread : {true, false}) {
    for (const int mode_number : {0, 1, 2}) {
      const bool banned = mode_number < (own_thread ? 2 : 1);
      const auto query = [&] {
        Use(0);
        auto mode = static_cast<CUstreamCaptureMode>(mode_number);
        EXPECT_CU(cuThreadExchangeStreamCaptureMode(&mode));
        EXPECT_EQ(cuEventQuery(event), banned ? 900 : 0);
        EXPECT_CU(cuThreadExchangeStreamCaptureMode(&mode));
      };
      EXPECT_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
      own_thread ? query() : std::thread(query).join();
      CUgraph graph = nullptr;
      EXPECT_EQ(cuStreamEndCapture(stream, &graph), banned ? 901 : 0);
      if (graph != nullptr) cuGraphDestroy(graph);
    }
  }
}

TEST_F(DriverDouble, LegacyStreamMayBeAskedButNotUsedDuringABlockingCapture) {
  CUevent event = NewEvent();
  stream = NewStream(0, CU_STREAM_DEFAULT);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  EXPECT_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), 906);
  EXPECT_CU(cuStreamIsCapturing(stream, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(cuEventRecord(event, nullptr), 906);
  EXPECT_CU(cuStreamIsCapturing(stream, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
}

TEST_F(DriverDouble, RuntimeCreatesAContextOnGpuZeroAndKeepsEachThreadsError) {
  Boot();
  cudaGetLastError();
  stream = NewStream(1);
  doubles::Launch(stream, kMs);
  CUevent event = Recorded();
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(doubles::ContextsCreated(0), 0);
  std::thread([&] { EXPECT_NE(cudaEventQuery(event), cudaSuccess); }).join();
  EXPECT_EQ(doubles::ContextsCreated(0), 1);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  float ms = 0;
  EXPECT_EQ(cudaEventElapsedTime(&ms, event, event), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(DriverDouble, UndefinedBehaviourFailsTheTest) {
  CUevent destroyed = NewEvent();
  EXPECT_CU(cuEventDestroy(destroyed));
  EXPECT_DEATH(cuEventQuery(destroyed), "after it was destroyed");
  doubles::ForbidSynchronising(true);
  EXPECT_DEATH(cuStreamSynchronize(stream), "synchronised");
  CUevent event = NewEvent();
  EXPECT_CU(cuDevicePrimaryCtxReset(0));
  EXPECT_DEATH(cuEventQuery(event), "after its context was reset");
}

TEST_F(DriverDouble, RefusesCallsBeforeInitAndLeavesTheOutputAlone) {
  doubles::Reset();
  int count = -1;
  EXPECT_EQ(cuDeviceGetCount(&count), 3);
  EXPECT_EQ(count, -1);
}

}  // namespace
}  // namespace rankscope::test
