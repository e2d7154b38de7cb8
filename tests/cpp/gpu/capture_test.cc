#include <thread>

#include "cpp/gpu/gpu_fixture.h"
#include "rankscope/context.h"

namespace rankscope::test {
namespace {

class GraphCapture : public GpuTest {
 protected:
  static void Begin(CUstream stream) {
    EXPECT_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  }

  /// False if something invalidated the capture.
  static bool End(CUstream stream, CUgraphExec* exec = nullptr) {
    CUgraph graph = nullptr;
    if (cuStreamEndCapture(stream, &graph) != CUDA_SUCCESS) return false;
    if (exec != nullptr && cuGraphInstantiateWithFlags(exec, graph, 0) != CUDA_SUCCESS)
      return false;
    return cuGraphDestroy(graph) == CUDA_SUCCESS;
  }
};

TEST_F(GraphCapture, ScopesInsideAreCountedAndEachReplayCanBeTimed) {
  Start();
  CUstream stream = NewStream(0);
  const Communicator comm("dp", 7, 0, 2);
  CUgraphExec exec = nullptr;
  Begin(stream);
  Kernel("inside", stream, 10 * kUs);
  { const cuda::CollectiveTimer timer(comm, CollectiveKind::kAllReduce, 8, stream); }
  ASSERT_TRUE(End(stream, &exec));

  for (int replay = 0; replay < 100; ++replay) {
    const cuda::ScopedTimer timer("replay", stream);
    EXPECT_CU(cuGraphLaunch(exec, stream));
  }
  doubles::Advance(10 * kMs);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList(100, 10 * kUs));
  EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 2}}));
  EXPECT_EQ(Ints(Table("communicators"), "finished_seq"), IntList{1});  // It does not look stuck.
  EXPECT_CU(cuGraphExecDestroy(exec));
}

/// A graph of "layer", which holds "gemm" of 10 us and 5 us more, and then "norm" of 2 us.
class TimedGraph : public GraphCapture {
 protected:
  void Build() {
    stream = NewStream(0);
    Begin(stream);
    timers.emplace(stream);
    {
      const cuda::ScopedTimer layer("layer", stream);
      Kernel("gemm", stream, 10 * kUs);
      doubles::Launch(stream, 5 * kUs);
    }
    Kernel("norm", stream, 2 * kUs);
    EXPECT_CU(cuStreamEndCapture(stream, &graph));
    EXPECT_CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
  }

  CUresult Replay() { return timers->Launch(cuGraphLaunch, exec, stream); }

  void TearDown() override {
    EXPECT_CU(cuGraphExecDestroy(exec));
    EXPECT_CU(cuGraphDestroy(graph));
    GraphCapture::TearDown();
  }

  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  std::optional<cuda::GraphTimers> timers;
};

TEST_F(TimedGraph, EachReplayHasItsOwnRowsHoweverFarAheadTheHostIs) {
  Start();
  Build();
  TextList names;
  IntList durations;
  IntList depths;
  IntList steps;
  for (int step = 0; step < 100; ++step) {
    Context context;
    context.step = step;
    const ContextScope tags(context);
    const cuda::ScopedTimer timer("replay", stream);
    EXPECT_CU(Replay());
    names.insert(names.end(), {"replay", "layer", "gemm", "norm"});
    durations.insert(durations.end(), {17 * kUs, 15 * kUs, 10 * kUs, 2 * kUs});
    depths.insert(depths.end(), {0, 1, 2, 1});
    steps.insert(steps.end(), 4, step);
  }
  doubles::Advance(5 * kUs);
  const Rows pending = Table("pending");
  EXPECT_EQ(Ints({pending.begin(), pending.begin() + 5}, "started"), (IntList{1, 1, 1, 0, 0}));

  doubles::Advance(10 * kMs);
  const Rows rows = Table("spans");
  EXPECT_EQ(Texts(rows, "name"), names);
  EXPECT_EQ(Ints(rows, "duration_ns"), durations);
  EXPECT_EQ(Ints(rows, "depth"), depths);
  EXPECT_EQ(Ints(rows, "step"), steps);
  EXPECT_EQ(Dropped(), Drops{});
}

TEST_F(TimedGraph, BranchThatRunsFirstIsNotHeldUpByTheScopeCapturedBeforeIt) {
  Start();
  stream = NewStream(0);
  CUstream side = NewStream(0);
  CUevent fork = nullptr;
  EXPECT_CU(cuEventCreate(&fork, 0));
  Begin(stream);
  timers.emplace(stream);
  EXPECT_CU(cuEventRecord(fork, stream));
  EXPECT_CU(cuStreamWaitEvent(side, fork, 0));
  doubles::Launch(stream, kHour);
  Kernel("trunk", stream, kUs);
  Kernel("branch", side, 2 * kUs);
  EXPECT_CU(cuStreamEndCapture(stream, &graph));
  EXPECT_CU(cuGraphInstantiateWithFlags(&exec, graph, 0));

  EXPECT_CU(Replay());
  doubles::Advance(kMs);
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"branch"});
  EXPECT_EQ(Ints(Table("pending"), "started"), IntList{0});
  doubles::Advance(kHour);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), (IntList{2 * kUs, kUs}));
}

TEST_F(TimedGraph, LaunchThatBypassesItStampsNobodysEvents) {
  Start();
  Build();
  EXPECT_CU(Replay());
  doubles::Advance(kMs);
  ASSERT_EQ(Table("spans").size(), 3U);
  for (int i = 0; i < 300; ++i) Kernel("plain", stream, kUs);  // They use those events again.
  EXPECT_CU(cuGraphLaunch(exec, stream));
  doubles::Advance(kMs);
  const Rows rows = Table("spans");
  EXPECT_EQ(Ints({rows.begin() + 3, rows.end()}, "duration_ns"), IntList(300, kUs));

  timers.reset();
  EXPECT_TRUE(cuda::ReleaseDevice(0, kPatience));
  EXPECT_CU(cuGraphLaunch(exec, stream));  // The double aborts on a destroyed event.
}

TEST_F(TimedGraph, FailedLaunchGivesFailedRowsAndNoOldTimes) {
  Start();
  Build();
  doubles::Fail("cuGraphLaunch", CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Replay(), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Texts(Table("spans"), "status"), TextList(3, "failed"));
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList(3, -1));
}

TEST_F(TimedGraph, EveryScopeIsARowOrCountedWhicheverSwapFails) {
  Start();
  Build();
  constexpr int kSwaps = 12;
  for (int good = 0; good < kSwaps; ++good) {
    // Each round starts from a graph that is whole.
    EXPECT_CU(cuGraphExecDestroy(exec));
    EXPECT_CU(cuGraphDestroy(graph));
    Build();
    doubles::Fail("cuGraphExecEventRecordNodeSetEvent", CUDA_ERROR_INVALID_VALUE, good);
    EXPECT_CU(Replay());
    EXPECT_CU(Replay());
    doubles::Advance(kMs);
  }
  const Rows rows = Table("spans");
  const std::map<std::string, std::int64_t> lengths = {
      {"layer", 15 * kUs}, {"gemm", 10 * kUs}, {"norm", 2 * kUs}};
  for (const Row& row : rows) EXPECT_EQ(row.Int("duration_ns"), lengths.at(*row.Text("name")));
  EXPECT_EQ(rows.size() + Dropped()["gpu_error"], kSwaps * 6U);
}

TEST_F(TimedGraph, ReplaysThatCannotBeTimedStillRunAndAreCounted) {
  Start();
  Build();
  for (int replay = 0; replay < 1400; ++replay) EXPECT_CU(Replay());
  EXPECT_EQ(Dropped(), (Drops{{"gpu_pool_exhausted", 3 * 1400 - 4096}}));
  EXPECT_EQ(doubles::Calls("cuGraphLaunch"), 1400);

  CUstream outer = NewStream(0);
  Begin(outer);
  EXPECT_CU(timers->Launch(cuGraphLaunch, exec, outer));
  EXPECT_TRUE(End(outer));
  EXPECT_EQ(Dropped()["gpu_capture"], 3U);
}

TEST_F(TimedGraph, ScopesThatWereNeverLaunchedThroughItAreCounted) {
  Start();
  Build();
  timers.reset();
  EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 3}}));
}

TEST_F(TimedGraph, WithNoRecorderItOnlyLaunches) {
  Boot();
  Build();
  EXPECT_CU(Replay());
  EXPECT_EQ(doubles::Calls("cuGraphLaunch"), 1);
  EXPECT_EQ(doubles::Calls("cuEventRecordWithFlags"), 0);
}

TEST_F(GraphCapture, TimersOfAStreamThatIsNotCapturingSaySoAndCoverNoOtherCapture) {
  Start();
  CUstream stream = NewStream(0);
  const cuda::GraphTimers early(stream);
  EXPECT_NE(Note("gpu_capture").find("after cudaStreamBeginCapture"), std::string::npos);
  Begin(stream);
  Kernel("inside", stream, kUs);
  {
    const cuda::GraphTimers timers(stream);
    const cuda::ScopedTimer timer("out of", stream);
    EXPECT_TRUE(End(stream));
  }
  EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 2}}));
}

TEST_F(GraphCapture, ScopeThatStraddlesEitherEndIsDropped) {
  Start();
  CUstream stream = NewStream(0);
  {
    const cuda::ScopedTimer timer("into", stream);
    Begin(stream);
  }
  {
    const cuda::ScopedTimer timer("out of", stream);
    EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 2}}));
    EXPECT_TRUE(End(stream));
  }
  {
    const cuda::ScopedTimer timer("around", stream);
    Begin(stream);
    EXPECT_TRUE(End(stream));
  }
  EXPECT_EQ(Texts(Table("spans"), "name"), TextList{"around"});
}

TEST_F(GraphCapture, LegacyStreamIsLeftAloneWhileABlockingStreamCaptures) {
  Start();
  CUstream stream = NewStream(0, CU_STREAM_DEFAULT);
  Begin(stream);
  { const cuda::ScopedTimer timer("legacy", nullptr); }
  EXPECT_TRUE(End(stream));
  EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 1}}));
}

TEST_F(GraphCapture, FirstTimerOfAnyThreadDoesNotBreakOneAndKeepsTheThreadsMode) {
  Start();
  CUstream capturing = NewStream(0);
  CUstream other = NewStream(0);
  CUstream on_another_gpu = NewStream(1);
  Begin(capturing);
  Kernel("this thread", other, 0);
  std::thread([&] { Kernel("another thread", on_another_gpu, 0); }).join();
  EXPECT_EQ(Table("spans").size(), 2U);
  EXPECT_TRUE(cuda::ReleaseDevice(1, kPatience));
  EXPECT_TRUE(End(capturing));

  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  EXPECT_CU(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST_F(GraphCapture, PendingTimersBreakNoneOfAThousand) {
  Start();
  CUstream capturing = NewStream(0);
  CUstream timed = NewStream(0);
  Kernel("long", timed, kHour);
  for (int i = 0; i < 1000; ++i) {
    Begin(capturing);
    doubles::Launch(capturing, kUs);
    if (i % 20 == 0) {
      const std::int64_t queries = doubles::Calls("cuEventQuery");
      recording->recorder.Flush(kPatience);
      ASSERT_GT(doubles::Calls("cuEventQuery"), queries);
    }
    ASSERT_TRUE(End(capturing)) << i;
  }
  doubles::Advance(kHour);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList{kHour});
}

TEST_F(GraphCapture, PauseKeepsThePollerOutOfTheDriverAndIsNotAHang) {
  Start();
  CUstream stream = NewStream(0);
  Kernel("before", stream, kUs);
  {
    const cuda::PollingPause outer(kPatience);
    ASSERT_TRUE(outer.quiet());
    { const cuda::PollingPause inner; }
    Kernel("during", stream, kUs);
    doubles::Advance(kMs);
    const std::int64_t calls = doubles::Calls("*");
    EXPECT_EQ(Note("gpu_polling"), "paused");
    EXPECT_EQ(Table("pending").at(1).Int("started"), std::nullopt);
    EXPECT_TRUE(Table("spans").empty());
    EXPECT_EQ(doubles::Calls("*"), calls);
  }
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), IntList(2, kUs));
  EXPECT_EQ(Note("gpu_polling"), "");
}

#if CUDA_VERSION >= 12050
/// The double aborts if two threads hold a green context, or a poller does.
class GreenContext : public GpuTest {
 protected:
  void Enter(const doubles::Behaviour& behaviour = Manual()) {
    Start(behaviour);
    CUgreenCtx green = nullptr;
    EXPECT_CU(cuGreenCtxCreate(&green, nullptr, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    EXPECT_CU(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    EXPECT_CU(cuCtxFromGreenCtx(&context, green));
    EXPECT_CU(cuCtxSetCurrent(context));
  }

  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

TEST_F(GreenContext, IsTimedWithoutBecomingCurrentOnAnotherThread) {
  Enter();
  Kernel("default stream", nullptr, kUs);
  Kernel("own stream", stream, 2 * kUs);
  std::thread([&] { Kernel("another thread", stream, 3 * kUs); }).join();
  doubles::Advance(kMs);
  EXPECT_EQ(Ints(Table("spans"), "duration_ns"), (IntList{kUs, 2 * kUs, 3 * kUs}));
  EXPECT_EQ(Texts(Table("spans"), "device"), TextList(3, Uuid(0)));
  EXPECT_EQ(Current(), context);
}

TEST_F(GreenContext, DefaultStreamIsNotMistakenForTheNextContexts) {
  Enter();
  {
    const cuda::ScopedTimer timer("left", nullptr);
    Use(0);
  }
  EXPECT_EQ(Dropped(), (Drops{{"gpu_error", 1}}));
}

TEST_F(GreenContext, DriverThatRefusesItsStreamsGivesCountedDrops) {
  doubles::Behaviour behaviour = Manual();
  behaviour.green_streams_take_primary_events = false;
  Enter(behaviour);
  Kernel("refused", stream, kUs);
  EXPECT_EQ(Dropped(), (Drops{{"gpu_error", 1}}));
}
#endif

}  // namespace
}  // namespace rankscope::test
