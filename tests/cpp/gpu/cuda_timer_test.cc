#include <algorithm>
#include <atomic>
#include <set>
#include <stdexcept>
#include <thread>

#include "cpp/gpu/gpu_fixture.h"
#include "rankscope/context.h"

namespace rankscope::test {
namespace {

using CudaTimer = GpuTest;

TEST_F(CudaTimer, MeasuresTheKernelAndNotItsLaunch) {
  Start();
  CUstream stream = NewStream(1);
  Context context;
  context.op = OpId(42);
  context.step = 3;
  context.rank = 5;
  doubles::Launch(stream, 7 * kMs);
  {
    const ContextScope tags(context);
    Kernel("gemm", stream, 250 * kUs);
  }
  doubles::Advance(7 * kMs + 249 * kUs);
  EXPECT_TRUE(Table("spans").empty());

  doubles::Advance(kUs);
  const Rows rows = Table("spans");
  ASSERT_EQ(rows.size(), 1U);
  unsigned long long stream_id = 0;
  EXPECT_CU(cuStreamGetId(stream, &stream_id));
  EXPECT_EQ(rows[0].Int("duration_ns"), 250 * kUs);
  EXPECT_EQ(rows[0].Text("name"), "gemm");
  EXPECT_EQ(rows[0].Text("timer"), "cuda_event");
  EXPECT_EQ(rows[0].Text("device"), Uuid(1));
  EXPECT_EQ(rows[0].Int("stream"), stream_id);
  EXPECT_EQ(rows[0].Text("op"), "42");
  EXPECT_EQ(rows[0].Int("step"), 3);
  EXPECT_EQ(rows[0].Int("rank"), 5);
  EXPECT_EQ(rows[0].Int("thread"), gettid());
  EXPECT_EQ(rows[0].Text("status"), "ok");
  EXPECT_EQ(Dropped(), Drops());
}

TEST_F(CudaTimer, NestsAndReportsHowItEnded) {
  Start();
  CUstream stream = NewStream(0);
  try {
    const cuda::ScopedTimer outer("outer", stream);
    Kernel("first", stream, 10 * kUs);
    {
      cuda::ScopedTimer second("second", stream);
      doubles::Launch(stream, 20 * kUs);
      second.Fail();
    }
    throw std::runtime_error("stop");
  } catch (const std::runtime_error&) {
    const cuda::PollingPause all_at_once;
    doubles::Advance(kMs);
  }
  const Rows rows = Table("spans");
  EXPECT_EQ(Texts(rows, "name"), (TextList{"outer", "first", "second"}));
  EXPECT_EQ(Ints(rows, "depth"), (IntList{0, 1, 1}));
  EXPECT_EQ(Ints(rows, "duration_ns"), (IntList{30 * kUs, 10 * kUs, 20 * kUs}));
  EXPECT_EQ(Texts(rows, "status"), (TextList{"threw", "ok", "failed"}));
}

TEST_F(CudaTimer, NeitherAStuckStreamNorAnOpenScopeHoldsBackOtherRows) {
  Start();
  CUstream stuck = NewStream(0);
  CUstream free = NewStream(0);
  Kernel("stuck", stuck, kHour);
  const cuda::ScopedTimer open("open", free);
  Kernel("free", free, kUs);
  doubles::Advance(kMs);
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"free"});
}

TEST_F(CudaTimer, ReusedEventsNeverGiveTheirOldTimes) {
  Start();
  CUstream stream = NewStream(0);
  for (std::size_t i = 1; i <= 20; ++i) {
    {
      const cuda::ScopedTimer timer("k", stream);
      doubles::Launch(stream, static_cast<std::int64_t>(i) * kUs);
      ASSERT_EQ(Table("spans").size(), i - 1);  // Its stop event still looks complete.
    }
    doubles::Advance(kMs);
    ASSERT_EQ(Table("spans").back().Int("duration_ns"), i * kUs);
  }
}

TEST_F(CudaTimer, ShortKernelIsStillRightAfterADay) {
  doubles::Behaviour realistic;
  realistic.manual_clock = true;
  Start(realistic);
  CUstream stream = NewStream(0);
  for (int day = 0; day < 2; ++day) {
    Kernel("k", stream, 10 * kUs);
    doubles::Advance(kMs);
    EXPECT_NEAR(*Table("spans").at(day).Int("duration_ns"), 10 * kUs, realistic.tick_ns);
    doubles::Advance(24 * kHour);
  }
}

class Placement : public GpuTest, public testing::WithParamInterface<doubles::Behaviour::Reversed> {
 protected:
  /// A kernel waits 30 ms behind another. Its start must be placed there, on the host's clock.
  void ExpectPlaced(CUstream stream) {
    const std::size_t known = Table("spans").size();
    {
      const cuda::PollingPause anchor_comes_later;
      const ScopedTimer host("host");
      doubles::Launch(stream, 30 * kMs);
      Kernel("gpu", stream, kUs);
      if (known == 0) std::this_thread::sleep_for(std::chrono::milliseconds(60));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const Rows rows = Table("spans");
    ASSERT_EQ(rows.size(), known + 2);
    const bool gpu_first = rows[known].Text("name") == "gpu";
    const Row& gpu = rows[known + (gpu_first ? 0 : 1)];
    const Row& host = rows[known + (gpu_first ? 1 : 0)];
    const Row gauge = Table("counters").back();
    ASSERT_EQ(gauge.Text("name"), "gpu_start_uncertainty_ns");
    ASSERT_EQ(gauge.Text("device"), Uuid(0));
    // A busy machine may delay the launch within the host's scope, or the anchor: both are known.
    const auto slack_ns = static_cast<std::int64_t>(*gauge.Real("value"));
    const std::int64_t late_ns = *gpu.Int("start_ns") - *host.Int("start_ns") - 30 * kMs;
    EXPECT_GE(late_ns, -slack_ns);
    EXPECT_LE(late_ns, slack_ns + std::max<std::int64_t>(
                                      *host.Int("duration_ns") - (known == 0 ? 60 * kMs : 0), 0));
  }
};

TEST_P(Placement, StartIsOnTheHostsClockAlsoAfterADayOfDrift) {
  doubles::Behaviour behaviour;
  behaviour.reversed_pair = GetParam();
  Start(behaviour);
  CUstream stream = NewStream(0);
  ExpectPlaced(stream);
  doubles::Advance(24 * kHour);
  ExpectPlaced(stream);
}

INSTANTIATE_TEST_SUITE_P(ReversedPair, Placement,
                         testing::Values(doubles::Behaviour::Reversed::kNegative,
                                         doubles::Behaviour::Reversed::kZero,
                                         doubles::Behaviour::Reversed::kError));

TEST_F(CudaTimer, AnchorThatCannotGetThroughCostsNoRow) {
  doubles::Behaviour behaviour = Manual();
  behaviour.streams_share_a_queue = true;
  Start(behaviour);
  CUstream stream = NewStream(0);
  {
    const cuda::PollingPause pause;
    for (int i = 0; i < 10; ++i) Kernel("k", stream, kUs);
    doubles::Launch(stream, kHour);
    doubles::Advance(kMs);
  }
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList(10, kUs));
  EXPECT_EQ(doubles::Calls("cuEventRecord"), 20 + 1);  // No second try behind the first.
}

TEST_F(CudaTimer, TimesAnotherDeviceAndLeavesContextsAsTheyWere) {
  for (const bool needs_context : {true, false}) {
    doubles::Behaviour behaviour = Manual();
    behaviour.events_need_current_context = needs_context;
    Start(behaviour);
    CUstream stream = NewStream(2);
    CUcontext other = Use(3);
    Kernel("k", stream, kUs);
    EXPECT_EQ(Current(), other);
    std::thread([&] {
      Kernel("k", stream, kUs);
      EXPECT_EQ(Current(), nullptr);
    }).join();
    doubles::Advance(kMs);
    EXPECT_EQ(Texts(Table("spans"), "device"), TextList(2, Uuid(2)));
    EXPECT_EQ(doubles::ContextsCreated(0), 0);
    TearDown();
  }
}

TEST_F(CudaTimer, NamesAMigInstanceAsNvmlDoes) {
  doubles::Behaviour behaviour = Manual();
  behaviour.mig = true;
  Start(behaviour);
  Kernel("k", NewStream(0), 0);
  EXPECT_EQ(Texts(Table("spans"), "device"), TextList{"MIG" + Uuid(0).substr(3)});
}

TEST_F(CudaTimer, StreamZeroIsTheLegacyStreamAndEachThreadHasItsOwn) {
  Start();
  Use(0);
  Kernel("zero", nullptr, kUs);
  Kernel("legacy", CU_STREAM_LEGACY, kUs);
  Kernel("mine", CU_STREAM_PER_THREAD, kUs);
  std::thread([] {
    Use(0);
    Kernel("theirs", CU_STREAM_PER_THREAD, kUs);
  }).join();
  doubles::Advance(kMs);
  std::map<std::string, std::int64_t> streams;
  for (const Row& row : Table("spans")) {
    EXPECT_EQ(row.Int("duration_ns"), kUs);
    streams[*row.Text("name")] = *row.Int("stream");
  }
  EXPECT_EQ(streams.at("zero"), streams.at("legacy"));
  EXPECT_EQ(std::set({streams.at("zero"), streams.at("mine"), streams.at("theirs")}).size(), 3U);
}

TEST_F(CudaTimer, StreamMayBeDestroyedWhileItsWorkIsInFlight) {
  Start();
  CUstream stream = NewStream(0);
  Kernel("k", stream, kUs);
  EXPECT_CU(cuStreamDestroy(stream));
  EXPECT_EQ(Table("pending").size(), 1U);
  doubles::Advance(kMs);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList{kUs});
}

TEST_F(CudaTimer, SteadyStateIsTwoRecordsAndNoCreationOrDestruction) {
  Start();
  CUstream stream = NewStream(0);
  constexpr int kPoolAndAnchor = 2 * 4096 + 2;
  ASSERT_TRUE(Eventually([&] {
    Kernel("warm-up", stream, 0);
    return doubles::Calls("cuEventCreate") == kPoolAndAnchor;
  }));
  const std::size_t known = Table("spans").size();
  for (int round = 0; round < 5; ++round) {
    {
      const cuda::PollingPause only_this_thread_calls;
      const std::int64_t records = doubles::Calls("cuEventRecord");
      for (int i = 0; i < 1000; ++i) Kernel("k", stream, 0);
      EXPECT_EQ(doubles::Calls("cuEventRecord") - records, 2000);
    }
    recording->recorder.Flush(kPatience);
  }
  EXPECT_EQ(Table("spans").size(), known + 5000);
  EXPECT_EQ(doubles::Calls("cuEventCreate"), kPoolAndAnchor);
  EXPECT_EQ(doubles::Calls("cuEventDestroy"), 0);
  EXPECT_GT(TakeSnapshot().footprint.other_bytes, 4096U * 100);
}

TEST_F(CudaTimer, ManyThreadsOnSharedAndOwnStreamsLoseNothing) {
  Start({});
  const std::vector<CUstream> shared = {NewStream(0), NewStream(1)};
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      CUstream own = NewStream(t % 2);
      for (int i = 0; i < 500; ++i) {
        const cuda::ScopedTimer outer("shared", shared[i % 2]);
        Kernel("own", own, kUs);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(Eventually([&] { return Table("pending").empty(); }));
  EXPECT_EQ(Table("spans").size(), 4000U);
  EXPECT_EQ(Dropped(), Drops());
}

TEST_F(CudaTimer, RecordersMayComeAndGoUnderTimingThreads) {
  Start({});
  std::atomic<bool> done{false};
  std::atomic<int> calls{0};
  std::vector<std::thread> threads;
  threads.reserve(2);
  for (int t = 0; t < 2; ++t) {
    threads.emplace_back([&, t] {
      CUstream stream = NewStream(t);
      for (; !done; ++calls) {
        const Communicator comm("dp", t, 0, 1);
        const cuda::CollectiveTimer timer(comm, CollectiveKind::kBarrier, 0, stream);
        Kernel("k", stream, kUs);
        std::this_thread::yield();
      }
    });
  }
  for (int round = 0; round < 20; ++round) {
    const int before = calls;
    EXPECT_TRUE(Eventually([&] { return calls > before + 10; }));
    std::optional<cuda::PollingPause> pause;
    if (round % 3 == 0) pause.emplace();
    const RowTotals totals = recording->recorder.Stop();
    EXPECT_EQ(totals.recorded, totals.delivered + totals.dropped);
    recording.emplace();
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
  recording->recorder.Flush(kPatience);  // Frees the pools, which a pause may have filled.
  Kernel("last", NewStream(0), 0);
  Kernel("last", NewStream(1), 0);
  EXPECT_TRUE(Eventually([&] { return Table("pending").empty(); }));
  const TextList names = Texts(Table("spans"), "name");
  EXPECT_EQ(std::count(names.begin(), names.end(), "last"), 2);
}

TEST_F(CudaTimer, HeartbeatsShowStartedAndQueuedWorkWhileItIsStuck) {
  Start();
  CUstream stream = NewStream(0);
  const Communicator comm("dp", 7, 1, 4);
  const auto call = [&](CollectiveKind kind, std::int64_t ns, std::optional<int> peer = {}) {
    const cuda::CollectiveTimer timer(comm, kind, 1024, stream, peer, "float32");
    doubles::Launch(stream, ns);
  };
  call(CollectiveKind::kAllReduce, kUs);
  call(CollectiveKind::kAllGather, kHour);
  Kernel("gemm", stream, kUs);
  call(CollectiveKind::kSend, kUs, 2);
  doubles::Advance(kMs);

  const Rows pending = Table("pending");
  EXPECT_EQ(Texts(pending, "what"), (TextList{"call", "scope", "call"}));
  EXPECT_EQ(Texts(pending, "kind"), (TextList{"all_gather", "", "send"}));
  EXPECT_EQ(Ints(pending, "started"), (IntList{1, 0, 0}));
  EXPECT_EQ(Ints(pending, "seq"), (IntList{2, -1, 1}));
  EXPECT_EQ(Ints(pending, "peer"), (IntList{-1, -1, 2}));
  const IntList order = Ints(pending, "order");
  EXPECT_TRUE(order.at(0) < order.at(1) && order.at(1) < order.at(2));
  EXPECT_GE(pending[0].Int("progress_ns"), pending[0].Int("start_ns"));
  EXPECT_EQ(Ints(Table("pending"), "progress_ns"), Ints(pending, "progress_ns"));
  EXPECT_EQ(Ints(Table("communicators"), "enqueued_seq"), IntList{2});
  EXPECT_EQ(Ints(Table("communicators"), "finished_seq"), IntList{1});

  const Rows done = Table("collectives");
  ASSERT_EQ(done.size(), 1U);
  EXPECT_EQ(done[0].Text("comm_id"), "7");
  EXPECT_EQ(done[0].Text("dtype"), "float32");
  EXPECT_EQ(done[0].Int("bytes"), 1024);
  EXPECT_EQ(done[0].Int("num_ops"), 1);
  EXPECT_LE(done[0].Int("enqueue_ns"), done[0].Int("start_ns"));
}

TEST_F(CudaTimer, OneLongQueueDoesNotCrowdAnotherGpuOutOfTheHeartbeat) {
  Start();
  CUstream crowded = NewStream(0);
  for (int i = 0; i < 3000; ++i) Kernel("crowd", crowded, kHour);
  Kernel("lone", NewStream(1), kHour);
  const TextList names = Texts(Table("pending"), "name");
  EXPECT_EQ(std::count(names.begin(), names.end(), "lone"), 1);
}

TEST_F(CudaTimer, SwitchedOffItTouchesNoGpuButKeepsNumbering) {
  Start();
  CUstream stream = NewStream(0);
  const Communicator comm("dp", 7, 0, 2);
  const auto barrier = [&] { cuda::CollectiveTimer(comm, CollectiveKind::kBarrier, 0, stream); };
  recording->recorder.SetEnabled(false);
  const std::int64_t calls = doubles::Calls("*");
  Kernel("k", stream, 0);
  barrier();
  EXPECT_EQ(doubles::Calls("*"), calls);

  recording->recorder.SetEnabled(true);
  barrier();
  {
    const cuda::ScopedTimer began_while_on("k", stream);
    recording->recorder.SetEnabled(false);
  }
  EXPECT_EQ(Ints(Table("collectives"), "seq"), IntList{2});
  EXPECT_EQ(Table("spans").size(), 1U);
}

TEST_F(CudaTimer, StoppingRecordsWhatFinishedAndWhatDidNot) {
  Start();
  CUstream stream = NewStream(0);
  {
    const cuda::ScopedTimer open("open", NewStream(0));
    Kernel("done", stream, kUs);
    Kernel("running", stream, kHour);
    doubles::Advance(kMs);
    const RowTotals totals = recording->recorder.Stop();
    EXPECT_EQ(totals.delivered, totals.recorded);
    Rows rows = recording->sink->Rows("spans");
    SortBy(rows, "name");
    EXPECT_EQ(Texts(rows, "name"), (TextList{"done", "open", "running"}));
    EXPECT_EQ(Texts(rows, "status"), (TextList{"ok", "unfinished", "unfinished"}));
    EXPECT_EQ(Ints(rows, "duration_ns"), (IntList{kUs, -1, -1}));
    EXPECT_EQ(Texts(recording->sink->Rows("pending"), "name"), (TextList{"open", "running"}));
    recording.emplace();
  }
  // The next Recorder inherits none of them.
  Kernel("next", stream, kUs);
  doubles::Advance(2 * kHour);
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"next"});
  EXPECT_TRUE(Table("pending").empty());
}

}  // namespace
}  // namespace rankscope::test
