#include "rankscope/nccl.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <thread>

#include "cpp/gpu/gpu_fixture.h"
#include "rankscope/context.h"

#define EXPECT_NCCL(call) EXPECT_EQ(call, ncclSuccess)

namespace rankscope::test {
namespace {

constexpr std::int64_t kLatency = 10 * kUs;
constexpr std::size_t kCount = 250;  // 1000 bytes, which take 1 us.

/// Rank r is on GPU r. One thread drives them all, which the double allows even without a group.
class Nccl : public GpuTest {
 protected:
  struct Rank {
    nccl::Comm comm;
    CUstream stream;
    std::vector<int> in;
    std::vector<int> out;

    ncclResult_t AllReduce() {
      return comm.AllReduce(in.data(), out.data(), kCount, ncclInt32, ncclSum, stream);
    }
    ncclResult_t Send(int peer, std::size_t count = kCount) {
      return comm.Send(in.data(), count, ncclInt32, peer, stream);
    }
    ncclResult_t Recv(int peer, std::size_t count = kCount) {
      return comm.Recv(out.data(), count, ncclInt32, peer, stream);
    }
  };

  void SetUp() override {
    doubles::Behaviour behaviour = Manual();
    behaviour.nccl_bytes_per_ns = 1;
    Start(behaviour);
  }

  void TearDown() override {
    GpuTest::TearDown();
    for (ncclComm_t handle : handles) ncclCommDestroy(handle);
  }

  std::vector<Rank> Connect(int size, const char* label = "dp", bool blocking = true) {
    ncclUniqueId id;
    EXPECT_NCCL(ncclGetUniqueId(&id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    std::vector<ncclComm_t> made(size);
    ncclGroupStart();
    for (int rank = 0; rank < size; ++rank) {
      Use(rank);
      ncclCommInitRankConfig(&made[rank], size, id, rank, &config);
    }
    ncclGroupEnd();

    std::vector<int> members(size);
    std::iota(members.begin(), members.end(), 0);
    std::vector<Rank> ranks;
    for (int rank = 0; rank < size; ++rank) {
      handles.push_back(made[rank]);
      std::vector<int> in(kCount * size);
      for (std::size_t i = 0; i < in.size(); ++i)
        in[i] = 10 * rank + static_cast<int>(i / kCount) + 1;
      ranks.push_back({nccl::Comm(made[rank], label, id, members), NewStream(rank), in,
                       std::vector<int>(kCount * size)});
    }
    return ranks;
  }

  /// For a communicator that the test frees itself.
  void Disown(const Rank& rank) {
    handles.erase(std::find(handles.begin(), handles.end(), rank.comm.get()));
  }

  /// By rank, after the GPUs have had time to finish.
  Rows Finished(const std::string& table = "collectives") {
    {
      const cuda::PollingPause so_that_one_sweep_finds_all(kPatience);
      doubles::Advance(1000 * kMs);
    }
    Rows rows = Table(table);
    SortBy(rows, "rank");
    return rows;
  }

  std::vector<ncclComm_t> handles;
};

TEST_F(Nccl, EveryCallMovesItsDataAndHasTheSizeThatNcclTestsPrints) {
  struct Case {
    const char* kind;
    std::int64_t bytes;
    std::int64_t peer;
    std::array<int, 3> blocks_on_rank_1;
    std::function<ncclResult_t(nccl::Comm&, int*, int*, CUstream)> call;
  };
  const auto n = kCount;
  const auto type = ncclInt32;
  // Block b of rank r's input holds 10 r + b + 1.
  const std::vector<Case> cases = {
    {"all_reduce",
     1000,
     -1,
     {33, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) {
       return c.AllReduce(in, out, n, type, ncclSum, s);
     }},
    {"all_gather",
     3000,
     -1,
     {1, 11, 21},
     [&](auto& c, int* in, int* out, CUstream s) { return c.AllGather(in, out, n, type, s); }},
    {"reduce_scatter",
     3000,
     -1,
     {22, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) {
       return c.ReduceScatter(in, out, n, type, ncclMax, s);
     }},
    {"broadcast",
     1000,
     2,
     {21, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) { return c.Broadcast(in, out, n, type, 2, s); }},
    {"broadcast",
     1000,
     0,
     {1, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) {
       return c.Bcast(c.communicator().rank() == 0 ? in : out, n, type, 0, s);
     }},
    {"reduce",
     1000,
     1,
     {231, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) {
       return c.Reduce(in, out, n, type, ncclProd, 1, s);
     }},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    {"all_to_all",
     3000,
     -1,
     {2, 12, 22},
     [&](auto& c, int* in, int* out, CUstream s) { return c.AlltoAll(in, out, n, type, s); }},
    {"gather",
     3000,
     1,
     {1, 11, 21},
     [&](auto& c, int* in, int* out, CUstream s) { return c.Gather(in, out, n, type, 1, s); }},
    {"scatter",
     3000,
     2,
     {22, 0, 0},
     [&](auto& c, int* in, int* out, CUstream s) { return c.Scatter(in, out, n, type, 2, s); }},
#endif
  };
  std::vector<Rank> ranks = Connect(3);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Case& expected = cases[i];
    SCOPED_TRACE(expected.kind);
    for (Rank& rank : ranks) {
      std::fill(rank.out.begin(), rank.out.end(), 0);
      EXPECT_NCCL(expected.call(rank.comm, rank.in.data(), rank.out.data(), rank.stream));
    }
    const Row row = Finished().at(2 * (i + 1) - 1);
    const std::vector<int>& out = ranks[1].out;
    EXPECT_EQ((std::array{out[n - 1], out[2 * n - 1], out[3 * n - 1]}), expected.blocks_on_rank_1);
    EXPECT_EQ(row.Int("comm_rank"), 1);
    EXPECT_EQ(row.Int("comm_size"), 3);
    EXPECT_EQ(row.Int("seq"), i + 1);
    EXPECT_EQ(row.Text("kind"), expected.kind);
    EXPECT_EQ(row.Int("bytes"), expected.bytes);
    EXPECT_EQ(row.Int("peer").value_or(-1), expected.peer);
    EXPECT_EQ(row.Text("dtype"), "int32");
    EXPECT_EQ(row.Text("device"), Uuid(1));
    EXPECT_GT(row.Int("duration_ns"), kLatency);
  }
}

TEST_F(Nccl, KnowsTheSizeOfEveryDataType) {
  std::vector<Rank> ranks = Connect(1);
  for (int type = 0; type < ncclNumTypes; ++type) {
    EXPECT_NCCL(ranks[0].comm.Bcast(ranks[0].in.data(), 1, static_cast<ncclDataType_t>(type), 0,
                                    ranks[0].stream));
  }
  IntList sizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  sizes.resize(ncclNumTypes);
  EXPECT_EQ(Ints(Finished(), "bytes"), sizes);
  EXPECT_EQ(Finished().at(ncclBfloat16).Text("dtype"), "bfloat16");
}

TEST_F(Nccl, MembersShareAnIdAndTheLastToArriveIsShortest) {
  std::vector<Rank> ranks = Connect(3);
  std::vector<Rank> others = Connect(1);
  doubles::Launch(ranks[2].stream, 50 * kMs);
  for (Rank& rank : ranks) EXPECT_NCCL(rank.AllReduce());
  const Rows rows = Finished();
  const std::int64_t transfer = kLatency + 2 * kUs;
  EXPECT_NEAR(*rows.at(0).Int("duration_ns"), 50 * kMs + transfer, 4);  // A float's step.
  EXPECT_EQ(rows.at(2).Int("duration_ns"), transfer);
  const TextList ids = Texts(Table("communicators"), "comm_id");
  EXPECT_EQ(std::count(ids.begin(), ids.end(), rows[0].Text("comm_id")), 3);
}

TEST_F(Nccl, NestedGroupOverSeveralGpusIsTimedAtItsOutermostEnd) {
  std::vector<Rank> ranks = Connect(2);
  CUcontext unrelated = Use(3);
  Context context;
  {
    nccl::Group outer;
    for (int r = 0; r < 2; ++r) {
      nccl::Group inner;
      context.origin = "route";
      const ContextScope route(context);
      EXPECT_NCCL(ranks[r].Send(1 - r, r == 0 ? 250 : 100));
      context.origin = "pack";
      const ContextScope pack(context);
      EXPECT_NCCL(ranks[r].Recv(1 - r, r == 0 ? 100 : 250));
      EXPECT_NCCL(inner.End());
    }
    doubles::Advance(kHour);  // The host's time in an open group is not the GPU's.
    EXPECT_NCCL(outer.End());
    EXPECT_NCCL(outer.End());
  }
  EXPECT_EQ(Current(), unrelated);

  const Rows rows = Finished();
  EXPECT_EQ(ranks[1].out[249], 1);
  EXPECT_EQ(Texts(rows, "kind"), TextList(2, "group"));
  EXPECT_EQ(Texts(rows, "device"), (TextList{Uuid(0), Uuid(1)}));
  EXPECT_EQ(Ints(rows, "duration_ns"), IntList(2, kLatency + kUs));
  EXPECT_EQ(Ints(rows, "bytes"), IntList(2, 1000));
  EXPECT_EQ(Ints(rows, "num_ops"), IntList(2, 2));
  EXPECT_EQ(Ints(rows, "seq"), IntList(2, -1));
  EXPECT_EQ(Texts(rows, "origin"), TextList(2, ""));

  const Rows calls = Finished("group_calls");
  const IntList groups = Ints(rows, "group");
  EXPECT_NE(groups.at(0), groups.at(1));
  EXPECT_EQ(Ints(calls, "group"), (IntList{groups[0], groups[0], groups[1], groups[1]}));
  EXPECT_EQ(Texts(calls, "kind"), (TextList{"send", "recv", "send", "recv"}));
  EXPECT_EQ(Texts(calls, "origin"), (TextList{"route", "pack", "route", "pack"}));
  EXPECT_EQ(Ints(calls, "peer"), (IntList{1, 1, 0, 0}));
  EXPECT_EQ(Ints(calls, "bytes"), (IntList{1000, 400, 400, 1000}));
  EXPECT_EQ(Ints(calls, "seq"), IntList(4, 1));
}

TEST_F(Nccl, LoneCallInAGroupKeepsItsKindAndStreamZeroIsItsOwnGpus) {
  std::vector<Rank> ranks = Connect(2);
  {
    const nccl::Group ended_by_its_destructor;
    for (Rank& rank : ranks) {
      rank.stream = nullptr;
      EXPECT_NCCL(rank.AllReduce());
    }
  }
  { const nccl::Group empty; }
  const Rows rows = Finished();
  EXPECT_EQ(Texts(rows, "kind"), TextList(2, "all_reduce"));
  EXPECT_EQ(Texts(rows, "device"), (TextList{Uuid(0), Uuid(1)}));
  EXPECT_EQ(Ints(rows, "duration_ns"), IntList(2, kLatency + kUs));
  EXPECT_EQ(Ints(rows, "group"), IntList(2, -1));
  EXPECT_TRUE(Table("group_calls").empty());
}

TEST_F(Nccl, GroupGivesARowForEachCommunicatorAndStreamAndCountsBytesOnce) {
  std::vector<Rank> dp = Connect(2);
  std::vector<Rank> tp = Connect(2, "tp");
  {
    const nccl::Group group;
    for (int r = 0; r < 2; ++r) {
      EXPECT_NCCL(dp[r].AllReduce());
      dp[r].stream = NewStream(r);
      EXPECT_NCCL(dp[r].AllReduce());
      EXPECT_NCCL(tp[r].AllReduce());
    }
  }
  Rows rows = Finished();
  rows.resize(3);
  EXPECT_EQ(Texts(rows, "comm"), (TextList{"dp", "dp", "tp"}));
  EXPECT_EQ(Ints(rows, "bytes"), IntList(3, 1000));
  // The two streams of `dp` wait for the same fused kernel.
  const std::int64_t fused = kLatency + 2 * kUs;
  EXPECT_EQ(Ints(rows, "duration_ns"), (IntList{fused, fused, kLatency + kUs}));
}

TEST_F(Nccl, OneRankAndEmptyCallsAreTimedThoughNcclTakesShortCuts) {
  std::vector<Rank> ranks = Connect(1);
  Rank& alone = ranks[0];
  {
    const nccl::Group group;
    EXPECT_NCCL(alone.AllReduce());
    EXPECT_NCCL(alone.AllReduce());
  }
  EXPECT_NCCL(alone.comm.AllGather(alone.in.data(), alone.out.data(), 0, ncclInt32, alone.stream));
  {
    const nccl::Group group;
    EXPECT_NCCL(alone.Send(0));
    EXPECT_NCCL(alone.Recv(0));
  }
  const Rows rows = Finished();
  EXPECT_EQ(Ints(rows, "duration_ns"), (IntList{2 * kLatency, 0, kLatency}));
  EXPECT_EQ(Ints(rows, "bytes"), (IntList{2000, 0, 1000}));
}

TEST_F(Nccl, NonblockingCallIsTimedUntilItsLateKernelEnds) {
  std::vector<Rank> ranks = Connect(2, "dp", /*blocking=*/false);
  EXPECT_EQ(ranks[0].AllReduce(), ncclInProgress);
  {
    nccl::Group group;
    EXPECT_NCCL(ranks[1].AllReduce());
    EXPECT_EQ(group.End(), ncclInProgress);
  }
  int size = 0;
  EXPECT_EQ(ncclCommCount(ranks[0].comm.get(), &size), ncclInvalidArgument);
  EXPECT_THROW(nccl::Comm(ranks[0].comm.get(), "busy", 1), ConfigError);
  for (const ncclResult_t expected : {ncclInProgress, ncclSuccess}) {
    for (Rank& rank : ranks) {
      ncclResult_t state = ncclInternalError;
      EXPECT_NCCL(rank.comm.GetAsyncError(&state));
      EXPECT_EQ(state, expected);
    }
    EXPECT_EQ(Table("pending").size(), 2U);
    doubles::Advance(kMs);
  }
  const Rows rows = Finished();
  ASSERT_EQ(rows.size(), 2U);
  for (const Row& row : rows) {
    EXPECT_NEAR(*row.Int("duration_ns"), kMs + kLatency + kUs, 1);
    EXPECT_EQ(row.Text("status"), "ok");
  }
}

TEST_F(Nccl, NonblockingLaunchThatWasNotSeenIsDroppedRatherThanGuessed) {
  std::vector<Rank> ranks = Connect(2, "dp", /*blocking=*/false);
  for (int round = 0; round < 2; ++round) {
    for (Rank& rank : ranks) EXPECT_EQ(rank.AllReduce(), ncclInProgress);
    doubles::Advance(10 * kMs);
    EXPECT_EQ(Dropped()["gpu_launch_unseen"], 2 * round);
  }
  ranks.clear();
  EXPECT_EQ(Dropped(), (Drops{{"gpu_launch_unseen", 4}}));
  EXPECT_TRUE(Table("pending").empty());
}

TEST_F(Nccl, MissingRankShowsAsPendingAndAnAbortIsNotASuccess) {
  std::vector<Rank> ranks = Connect(2);
  Rank& waiting = ranks[0];
  for (Rank& rank : ranks) EXPECT_NCCL(rank.AllReduce());
  {
    const nccl::Group group;
    EXPECT_NCCL(waiting.Send(1));
    EXPECT_NCCL(waiting.Recv(1));
  }
  EXPECT_NCCL(waiting.AllReduce());
  doubles::Advance(kHour);
  const Rows pending = Table("pending");
  EXPECT_EQ(Texts(pending, "kind"), (TextList{"send", "recv", "all_reduce"}));
  EXPECT_EQ(Ints(pending, "started"), (IntList{1, 1, 0}));
  EXPECT_EQ(pending.at(0).Int("group"), pending.at(1).Int("group"));
  EXPECT_EQ(Ints(Table("communicators"), "enqueued_seq"), (IntList{2, 1}));
  EXPECT_EQ(Ints(Table("communicators"), "finished_seq"), (IntList{1, 1}));

  Disown(waiting);
  std::thread([&] { EXPECT_NCCL(waiting.comm.Abort()); }).join();
  EXPECT_EQ(Texts(Finished(), "status"), (TextList{"ok", "aborted", "aborted", "ok"}));
  EXPECT_EQ(Texts(Table("communicators"), "state"), (TextList{"aborted", "open"}));
}

TEST_F(Nccl, AbortEndsACallThatWasNeverLaunched) {
  std::vector<Rank> ranks = Connect(2, "dp", /*blocking=*/false);
  EXPECT_EQ(ranks[0].AllReduce(), ncclInProgress);
  Disown(ranks[0]);
  EXPECT_NCCL(ranks[0].comm.Abort());
  EXPECT_EQ(Texts(Finished(), "status"), TextList{"aborted"});
  EXPECT_EQ(Ints(Finished(), "duration_ns"), IntList{-1});
}

TEST_F(Nccl, RefusedCallFailsWithoutPuttingTheRanksOutOfStep) {
  std::vector<Rank> ranks = Connect(2);
  Rank& clumsy = ranks[0];
  EXPECT_EQ(clumsy.comm.Bcast(clumsy.in.data(), 1, ncclInt32, /*root=*/9, clumsy.stream),
            ncclInvalidArgument);
  EXPECT_EQ(clumsy.Send(-1), ncclInvalidArgument);
  for (Rank& rank : ranks) EXPECT_NCCL(rank.AllReduce());
  const Rows rows = Finished();
  EXPECT_EQ(Texts(rows, "status"), (TextList{"failed", "failed", "ok", "ok"}));
  EXPECT_EQ(Ints(rows, "seq"), (IntList{-1, -1, 1, 1}));
  EXPECT_EQ(rows[0].Int("duration_ns"), std::nullopt);
}

TEST_F(Nccl, ErrorInAGroupFailsTheWholeOfIt) {
  std::vector<Rank> ranks = Connect(2);
  nccl::Group group;
  EXPECT_NCCL(ranks[0].Send(1));
  EXPECT_EQ(ranks[0].Recv(9), ncclInvalidArgument);
  EXPECT_EQ(group.End(), ncclInvalidArgument);
  EXPECT_EQ(Texts(Finished(), "status"), TextList{"failed"});
  EXPECT_EQ(Ints(Finished(), "duration_ns"), IntList{-1});
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);  // The wrapper left none open.
}

TEST_F(Nccl, RefusedGroupGivesBackEveryNumberSoThatItsRetryMatchesThePeers) {
  std::vector<Rank> ranks = Connect(2);
  std::vector<Rank> others = Connect(2, "tp");
  {
    nccl::Group group;
    EXPECT_NCCL(others[0].AllReduce());
    EXPECT_NCCL(ranks[0].Send(1));
    EXPECT_EQ(ranks[0].Recv(9), ncclInvalidArgument);
    EXPECT_NCCL(ranks[0].AllReduce());
    EXPECT_EQ(group.End(), ncclInvalidArgument);
  }
  EXPECT_EQ(Ints(Finished(), "seq"), IntList(2, -1));
  EXPECT_EQ(Ints(Finished("group_calls"), "seq"), IntList(3, -1));
  EXPECT_EQ(Ints(Table("communicators"), "finished_seq"), IntList(4, 0));

  {
    const nccl::Group group;
    EXPECT_NCCL(ranks[0].Send(1));
    EXPECT_NCCL(ranks[1].Recv(0));
  }
  for (Rank& rank : ranks) EXPECT_NCCL(rank.AllReduce());
  for (Rank& rank : others) EXPECT_NCCL(rank.AllReduce());
  EXPECT_EQ(Ints(Finished(), "seq"), (IntList{-1, -1, 1, 1, 1, 1, 1, 1}));
}

TEST_F(Nccl, CapturedGroupIsCountedRowForRowAndStillReplays) {
  std::vector<Rank> ranks = Connect(1);
  Rank& alone = ranks[0];
  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  EXPECT_CU(cuStreamBeginCapture(alone.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  {
    const nccl::Group group;
    EXPECT_NCCL(alone.Send(0));
    EXPECT_NCCL(alone.Recv(0));
  }
  ASSERT_EQ(cuStreamEndCapture(alone.stream, &graph), CUDA_SUCCESS);
  EXPECT_CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
  EXPECT_CU(cuGraphLaunch(exec, alone.stream));
  EXPECT_TRUE(Finished().empty());
  EXPECT_EQ(alone.out[0], 1);
  EXPECT_EQ(Dropped(), (Drops{{"gpu_capture", 3}}));
  EXPECT_CU(cuGraphExecDestroy(exec));
  EXPECT_CU(cuGraphDestroy(graph));
}

TEST_F(Nccl, GroupsBeyondTheLimitsAreCounted) {
  std::vector<Rank> ranks = Connect(2);
  Rank& rank = ranks[0];
  const auto empty_call = [&](CUstream stream) {
    return rank.comm.AllGather(rank.in.data(), rank.out.data(), 0, ncclInt32, stream);
  };
  {
    const nccl::Group group;
    for (int i = 0; i < 130; ++i) EXPECT_NCCL(empty_call(NewStream(0)));
  }
  EXPECT_EQ(Finished().size(), 128U);
  for (const int calls : {65537, 2048}) {
    const nccl::Group group;
    for (int i = 0; i < calls; ++i) empty_call(rank.stream);
  }
  EXPECT_EQ(Finished("group_calls").size(), 2048U);
  EXPECT_EQ(Dropped(), (Drops{{"gpu_group_too_large", 2 + 65537 + 1}}));
}

TEST_F(Nccl, CommunicatorsMayBeDestroyedWithCallsInFlight) {
  constexpr int kRounds = 150;  // More members than heartbeats keep alive once they are closed.
  std::vector<std::vector<int>> buffers;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<Rank> ranks = Connect(2);
    const nccl::Group ends_after_them_on_odd_rounds;
    for (Rank& rank : ranks) {
      EXPECT_NCCL(rank.AllReduce());
      buffers.push_back(std::move(rank.in));
      buffers.push_back(std::move(rank.out));
    }
    if (round % 2 == 1) ranks.clear();
  }
  EXPECT_EQ(Texts(Finished(), "comm"), TextList(2 * kRounds, "dp"));
}

TEST_F(Nccl, WithoutARecorderCallsGoStraightThrough) {
  std::vector<Rank> ranks = Connect(2);
  recording.reset();
  const std::int64_t calls = doubles::Calls("*");
  {
    const nccl::Group group;
    for (Rank& rank : ranks) EXPECT_NCCL(rank.AllReduce());
  }
  doubles::Advance(kMs);
  EXPECT_EQ(ranks[0].out[0], 12);
  EXPECT_EQ(doubles::Calls("*"), calls);
  recording.emplace();  // Its end clears the closed communicators away for the next test.
}

TEST_F(Nccl, BadSetUpThrows) {
  EXPECT_THROW(nccl::Comm(nullptr, "dp", 1), ConfigError);
  std::vector<Rank> ranks = Connect(2);
  EXPECT_THROW(nccl::Comm(ranks[0].comm.get(), "dp", 1, {0, 1, 2}), ConfigError);
}

TEST_F(Nccl, CollectiveTimerMustGoAroundABareGroupAndNotInsideIt) {
  std::vector<Rank> ranks = Connect(2);
  Rank& rank = ranks[0];
  const auto timer = [&] {
    return cuda::CollectiveTimer(rank.comm.communicator(), CollectiveKind::kAllReduce, 1000,
                                 rank.stream);
  };
  EXPECT_NCCL(ranks[1].AllReduce());
  {
    const cuda::CollectiveTimer around = timer();
    ncclGroupStart();
    {
      const cuda::CollectiveTimer inside = timer();
      ncclAllReduce(rank.in.data(), rank.out.data(), kCount, ncclInt32, ncclSum, rank.comm.get(),
                    rank.stream);
    }
    ncclGroupEnd();
  }
  EXPECT_EQ(Ints(Table("collectives"), "duration_ns"), IntList{0});
  EXPECT_EQ(Finished().at(1).Int("duration_ns"), kLatency + kUs);
}

}  // namespace
}  // namespace rankscope::test
