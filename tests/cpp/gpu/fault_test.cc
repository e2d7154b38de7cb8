#include <cuda_runtime_api.h>

#include <algorithm>
#include <thread>

#include "cpp/gpu/gpu_fixture.h"

namespace rankscope::test {
namespace {

using GpuFault = GpuTest;

bool Contains(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

TEST_F(GpuFault, ExhaustedPoolCountsItsLossAndSlotsComeBack) {
  Start();
  CUstream stream = NewStream(0);
  const Communicator comm("dp", 7, 0, 2);
  const auto barrier = [&] { cuda::CollectiveTimer(comm, CollectiveKind::kBarrier, 0, stream); };
  doubles::Launch(stream, kHour);
  {
    const cuda::PollingPause poller_holds_no_slot;
    for (int i = 0; i < 5000; ++i) barrier();
  }
  EXPECT_EQ(Dropped(), (Drops{{"gpu_pool_exhausted", 5000 - 4096}}));
  EXPECT_EQ(Ints(Table("communicators"), "finished_seq"), IntList{0});
  EXPECT_PRED2(Contains, Note("gpu_pool_exhausted"), "4096");

  doubles::Advance(kHour);
  EXPECT_EQ(Table("collectives").size(), 4096U);
  barrier();
  EXPECT_EQ(Table("collectives").back().Int("seq"), 5001);
  EXPECT_EQ(Dropped(), (Drops{{"gpu_pool_exhausted", 5000 - 4096}}));
}

TEST_F(GpuFault, BurstLargerThanTheRingIsNotLost) {
  Config config;
  config.ring_bytes = std::size_t{64} << 10;
  Start(Manual(), config);
  CUstream stream = NewStream(0);
  doubles::Launch(stream, kMs);
  for (int i = 0; i < 2000; ++i) Kernel("k", stream, 0);
  doubles::Advance(kMs);
  EXPECT_EQ(Table("spans").size(), 2000U);
}

TEST_F(GpuFault, FailedRecordIsDroppedRatherThanReadStale) {
  Start();
  CUstream stream = NewStream(0);
  Kernel("good", stream, 0);
  ASSERT_EQ(Table("spans").size(), 1U);
  for (const int good_records : {0, 1}) {
    const cuda::PollingPause only_this_thread_calls(kPatience);
    doubles::Fail("cuEventRecord", CUDA_ERROR_INVALID_HANDLE, good_records);
    Kernel("bad", stream, 0);
  }
  Kernel("good", stream, 0);
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList(2, "good"));
  EXPECT_EQ(Dropped(), (Drops{{"gpu_error", 2}}));
  EXPECT_PRED2(Contains, Note("gpu_error"), "CUDA_ERROR_INVALID_HANDLE (400)");
}

TEST_F(GpuFault, PassingErrorOfAnyCallCostsOneRow) {
  for (const char* call : {"cuStreamGetCtx", "cuStreamIsCapturing", "cuCtxGetId", "cuEventCreate",
                           "cuEventQuery", "cuEventElapsedTime"}) {
    SCOPED_TRACE(call);
    Start();
    CUstream stream = NewStream(0);
    {
      const cuda::PollingPause the_timers_calls_come_first;
      doubles::Fail(call, CUDA_ERROR_OUT_OF_MEMORY);
      Kernel("bad", stream, 0);
    }
    EXPECT_EQ(Dropped(), (Drops{{"gpu_error", 1}}));
    Kernel("good", stream, 0);
    EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"good"});
    TearDown();
  }
}

TEST_F(GpuFault, StickyErrorFailsWhatIsInFlightAndEndsThePolling) {
  Start();
  CUstream stream = NewStream(0);
  {
    const cuda::ScopedTimer open("open", stream);
    Kernel("running", stream, kHour);
    doubles::Fail("cuEventQuery", CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(Texts(Table("spans"), "status"), TextList(2, "failed"));
  }
  const std::int64_t queries = doubles::Calls("cuEventQuery");
  testing::internal::CaptureStderr();
  for (int i = 0; i < 100; ++i) Kernel("later", stream, kUs);
  EXPECT_EQ(Dropped(), (Drops{{"gpu_error", 100}}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList(2, -1));
  EXPECT_TRUE(Table("pending").empty());
  EXPECT_EQ(doubles::Calls("cuEventQuery"), queries);
  EXPECT_PRED2(Contains, Note("gpu_error"), "CUDA_ERROR_ILLEGAL_ADDRESS (700)");
}

TEST_F(GpuFault, UncorrectableNvlinkErrorFailsTheWorkInsteadOfDroppingIt) {
  Start();
  Kernel("running", NewStream(0), kHour);
  doubles::Fail("cuEventQuery", CUDA_ERROR_NVLINK_UNCORRECTABLE);
  EXPECT_EQ(Texts(Table("spans"), "status"), TextList{"failed"});
  EXPECT_PRED2(Contains, Note("gpu_error"), "(220)");
}

TEST_F(GpuFault, StickyErrorFromAnyCallLosesNoRowSilently) {
  for (const char* call : {"cuStreamGetCtx", "cuEventCreate", "cuEventRecord", "cuEventQuery",
                           "cuEventElapsedTime", "cuStreamCreate", "cuStreamIsCapturing"}) {
    for (const int after : {0, 1, 6}) {
      SCOPED_TRACE(call + std::to_string(after));
      Start();
      CUstream stream = NewStream(0);
      doubles::Fail(call, CUDA_ERROR_ILLEGAL_ADDRESS, after);
      for (int i = 0; i < 10; ++i) Kernel("k", stream, 0);
      const Rows rows = Table("spans");
      EXPECT_EQ(rows.size() + Dropped()["gpu_error"], 10U);
      for (const Row& row : rows) {
        EXPECT_EQ(row.Text("status"), row.Int("duration_ns") ? "ok" : "failed");
      }
      TearDown();
    }
  }
}

TEST_F(GpuFault, DriverThatBlocksForEverStopsNeitherTimersNorHeartbeatsNorStop) {
  Start();
  CUstream stream = NewStream(0);
  doubles::Block("cuEventElapsedTime");
  Kernel("first", stream, 0);
  ASSERT_TRUE(Eventually([] { return doubles::BlockedCalls() == 1; }));
  Kernel("second", stream, 0);
  { RANKSCOPE_SCOPE("host"); }

  // With no Flush: these come from the shipper's own heartbeats.
  const MemorySink& sink = *recording->sink;
  EXPECT_TRUE(Eventually([&] { return sink.Notes().count("gpu_driver") == 1; }));
  EXPECT_EQ(Texts(sink.Rows("pending"), "name"), (TextList{"first", "second"}));
  EXPECT_EQ(Ints(sink.Rows("pending"), "started"), IntList(2, -1));
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"host"});
  EXPECT_TRUE(TakeSnapshot().rows.available());
  EXPECT_FALSE(cuda::PollingPause().quiet());

  recording->recorder.Stop();
  EXPECT_EQ(Texts(sink.Rows("spans"), "status"), (TextList{"ok", "unfinished", "unfinished"}));
  EXPECT_EQ(doubles::BlockedCalls(), 1);

  // The thread that was left behind serves the next Recorder once the driver is back.
  recording.emplace();
  Kernel("next", stream, 0);
  doubles::Unblock();
  EXPECT_TRUE(Eventually([&] { return Texts(Table("spans"), "name") == TextList{"next"}; }));
  EXPECT_EQ(Note("gpu_driver"), "");
}

TEST_F(GpuFault, PollerStuckWhileExplainingAnErrorStopsNoHeartbeat) {
  Start();
  CUstream stream = NewStream(0);
  doubles::Block("cuGetErrorName");
  doubles::Fail("cuEventQuery", CUDA_ERROR_ILLEGAL_ADDRESS);
  Kernel("k", stream, 0);
  ASSERT_TRUE(Eventually([] { return doubles::BlockedCalls() == 1; }));
  const MemorySink& sink = *recording->sink;
  EXPECT_TRUE(Eventually([&] { return sink.Notes().count("gpu_driver") == 1; }));
  doubles::Unblock();
  EXPECT_TRUE(Eventually([&] { return Texts(Table("spans"), "status") == TextList{"failed"}; }));
}

TEST_F(GpuFault, ThreadStuckInARecordShowsAsPendingAndHoldsUpNoOther) {
  Start();
  CUstream stream = NewStream(0);
  doubles::Block("cuEventRecord");
  std::vector<std::thread> threads;
  for (int count = 1; count <= 2; ++count) {
    threads.emplace_back([&] { Kernel("k", stream, 0); });
    EXPECT_TRUE(Eventually([&] { return doubles::BlockedCalls() == count; }));
  }
  EXPECT_EQ(Ints(Table("pending"), "started"), IntList(2, -1));
  doubles::Unblock();
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(Texts(Table("spans"), "status"), TextList(2, "ok"));
}

TEST_F(GpuFault, ReleaseSaysWhenTheDriverDidNotLetGo) {
  Start();
  doubles::Block("*", doubles::Callers::kLibraryThreads);
  Kernel("k", NewStream(0), 0);
  ASSERT_TRUE(Eventually([] { return doubles::BlockedCalls() == 1; }));
  EXPECT_FALSE(cuda::ReleaseDevice(0, std::chrono::milliseconds(20)));
  EXPECT_EQ(doubles::Calls("cuEventDestroy"), 0);
  EXPECT_EQ(Texts(recording->Rows("spans"), "status"), TextList{"unfinished"});
}

TEST_F(GpuFault, ReleasedDeviceCanBeResetAndTimedAgainManyTimes) {
  for (const bool id_changes : {true, false}) {
    doubles::Behaviour behaviour = Manual();
    behaviour.context_id_changes_on_reset = id_changes;
    Start(behaviour);
    Kernel("other gpu", NewStream(1), 1000 * kHour);
    constexpr int kResets = 70;  // More than there is room for contexts.
    for (int i = 0; i < kResets; ++i) {
      CUstream stream = NewStream(0);
      const cuda::ScopedTimer open("open", stream);
      Kernel("done", stream, 0);
      Kernel("running", stream, kHour);
      ASSERT_TRUE(cuda::ReleaseDevice(0, kPatience));
      EXPECT_CU(cuDevicePrimaryCtxReset(0));
    }
    const TextList statuses = Texts(Table("spans"), "status");
    EXPECT_EQ(std::count(statuses.begin(), statuses.end(), "ok"), kResets);
    EXPECT_EQ(std::count(statuses.begin(), statuses.end(), "unfinished"), 2 * kResets);
    EXPECT_EQ(Texts(Table("pending"), "name"), TextList{"other gpu"});
    EXPECT_EQ(Dropped(), Drops());
    TearDown();
  }
}

TEST_F(GpuFault, ReleaseDestroysEveryEventAndEndsTheThread) {
  Start();
  Kernel("k", NewStream(0), 0);
  EXPECT_TRUE(cuda::ReleaseDevice(0, kPatience));
  EXPECT_EQ(doubles::Calls("cuEventDestroy"), doubles::Calls("cuEventCreate"));
  EXPECT_EQ(doubles::Calls("cuStreamDestroy"), 1);
  EXPECT_TRUE(cuda::ReleaseDevice(0));
  EXPECT_TRUE(cuda::ReleaseDevice(-1));
  EXPECT_TRUE(cuda::ReleaseDevice(99));
}

TEST_F(GpuFault, ResetWithoutReleaseIsNoticedWhereTheContextsIdChanges) {
  Start();
  {
    const cuda::PollingPause no_call_is_under_way(kPatience);
    Kernel("lost", NewStream(0), kHour);
    const cuda::ScopedTimer open("open", NewStream(0));
    EXPECT_CU(cuDevicePrimaryCtxReset(0));
    Use(0);
  }
  EXPECT_EQ(Texts(Table("spans"), "status"), TextList{"unfinished"});
  Kernel("after", NewStream(0), 0);
  EXPECT_EQ(Table("spans").back().Text("status"), "ok");
  EXPECT_EQ(Dropped(), (Drops{{"gpu_unavailable", 1}}));
}

TEST_F(GpuFault, IdleLibraryMakesNoCallSoCudaMayBeTornDownFirst) {
  doubles::Behaviour behaviour = Manual();
  behaviour.context_id_changes_on_reset = false;
  Start(behaviour);
  Kernel("k", NewStream(0), 0);
  ASSERT_EQ(Table("spans").size(), 1U);
  EXPECT_CU(cuDevicePrimaryCtxReset(0));
  const std::int64_t calls = doubles::Calls("*");
  recording->recorder.Flush(kPatience);
  EXPECT_EQ(recording->recorder.Stop().dropped, 0U);
  EXPECT_EQ(doubles::Calls("*"), calls);
}

TEST_F(GpuFault, NeverInitialisesCudaOrCreatesAContext) {
  doubles::Reset(Manual());
  recording.emplace();
  Kernel("before cuInit", nullptr, 0);
  EXPECT_EQ(doubles::Calls("cuInit"), 0);
  EXPECT_CU(cuInit(0));
  Kernel("before a context", nullptr, 0);
  EXPECT_EQ(doubles::ContextsCreated(0), 0);
  Use(0);
  Kernel("now", nullptr, 0);
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"now"});
  EXPECT_EQ(Dropped(), (Drops{{"gpu_unavailable", 2}}));
}

TEST_F(GpuFault, BrokenInstallationIsCountedAndExplained) {
  for (const int code : {34, 35, 100}) {
    doubles::Behaviour behaviour;
    behaviour.init_error = static_cast<CUresult>(code);
    doubles::Reset(behaviour);
    recording.emplace();
    Kernel("k", nullptr, 0);
    EXPECT_EQ(Dropped(), (Drops{{"gpu_unavailable", 1}}));
    EXPECT_PRED2(Contains, Note("gpu_unavailable"), ("(" + std::to_string(code) + ")").c_str());
    recording.reset();
  }
}

TEST_F(GpuFault, RuntimesLastErrorIsNeitherSetNorCleared) {
  Start();
  cudaGetLastError();
  CUstream stream = NewStream(0);
  doubles::Fail("cuEventRecord", CUDA_ERROR_INVALID_HANDLE);
  Kernel("bad", stream, 0);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_EQ(cudaSetDevice(99), cudaErrorInvalidDevice);
  Kernel("good", stream, 0);
  EXPECT_EQ(Table("spans").size(), 1U);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
}

}  // namespace
}  // namespace rankscope::test
