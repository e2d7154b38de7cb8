#include <thread>

#include "cpp/gpu/gpu_fixture.h"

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

}  // namespace
}  // namespace rankscope::test
