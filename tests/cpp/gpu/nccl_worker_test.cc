// What a worker that interprets a plan needs of NCCL: held groups, and timed set-up.

#include <array>
#include <mutex>
#include <thread>
#include <vector>

#include "cpp/gpu/gpu_fixture.h"
#include "rankscope/nccl.h"

namespace rankscope::test {
namespace {

class NcclWorkers : public GpuTest {
 protected:
  struct Worker {
    nccl::Comm comm;
    CUstream stream;
    nccl::HeldGroup group{};
    int in = 1;
    int out = 0;

    ncclResult_t AllReduce() { return comm.AllReduce(&in, &out, 1, ncclInt32, ncclSum, stream); }
  };

  void SetUp() override { Start(); }

  void TearDown() override {
    GpuTest::TearDown();
    for (ncclComm_t handle : handles) ncclCommDestroy(handle);
  }

  void Hire(int size) {
    ncclUniqueId id;
    ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
    std::vector<int> members;
    members.reserve(size);
    for (int rank = 0; rank < size; ++rank) members.push_back(rank);
    for (const int rank : members) {
      workers.push_back({nccl::Comm("dp", size, id, rank, members), NewStream(rank)});
    }
  }

  ncclResult_t Init(int rank, bool blocking = true) {
    Use(rank);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = workers[rank].comm.InitRank(blocking ? nullptr : &config);
    const std::lock_guard lock(mutex);
    handles.push_back(workers[rank].comm.get());
    return result;
  }

  void Connect(int size) {
    Hire(size);
    nccl::Group group;
    for (int rank = 0; rank < size; ++rank) ASSERT_EQ(Init(rank), ncclSuccess);
    EXPECT_EQ(Ints(Table("pending"), "blocked"), IntList(size, 0));
    ASSERT_EQ(group.End(), ncclSuccess);
  }

  /// Each as "rank kind seq status", in order, after the GPUs have had time to finish.
  TextList Calls() {
    doubles::Advance(1000 * kMs);
    TextList lines;
    for (const Row& row : Table("collectives")) {
      lines.push_back(std::to_string(*row.Int("rank")) + " " + *row.Text("kind") + " " +
                      std::to_string(row.Int("seq").value_or(-1)) + " " + *row.Text("status"));
    }
    std::sort(lines.begin(), lines.end());
    return lines;
  }

  ncclResult_t Poll(int rank) {
    ncclResult_t state = ncclInternalError;
    EXPECT_EQ(workers[rank].comm.GetAsyncError(&state), ncclSuccess);
    return state;
  }

  std::vector<Worker> workers;
  std::mutex mutex;
  std::vector<ncclComm_t> handles;
};

TEST_F(NcclWorkers, ASetUpIsOpenUntilAllHaveComeAndLaterCallsFollowItsNumber) {
  Hire(2);
  std::thread early([&] { EXPECT_EQ(Init(0), ncclSuccess); });
  EXPECT_TRUE(Eventually([&] { return Ints(Table("pending"), "blocked") == IntList{1}; }));
  const Rows open = Table("pending");
  EXPECT_EQ(Init(1), ncclSuccess);
  early.join();
  EXPECT_EQ(Texts(open, "kind"), TextList{"setup"});
  EXPECT_EQ(Ints(open, "comm_size"), IntList{2});
  EXPECT_EQ(workers[0].comm.InitRank(), ncclInvalidUsage);

  for (Worker& worker : workers) EXPECT_EQ(worker.AllReduce(), ncclSuccess);
  EXPECT_EQ(Calls(),
            (TextList{"0 all_reduce 2 ok", "0 setup 1 ok", "1 all_reduce 2 ok", "1 setup 1 ok"}));
  EXPECT_EQ(Texts(Table("collectives"), "comm_id"), TextList(4, Texts(open, "comm_id").at(0)));
  EXPECT_EQ(workers[0].out, 2);
}

TEST_F(NcclWorkers, ACommThatWasSetUpHereFindsItsOwnGpu) {
  Connect(2);
  for (Worker& worker : workers) {
    worker.stream = nullptr;  // With GPU 1 current.
    EXPECT_EQ(worker.AllReduce(), ncclSuccess);
  }
  Calls();
  Rows rows = Table("collectives");
  SortBy(rows, "device");
  EXPECT_EQ(Texts(rows, "device"), (TextList{"", "", Uuid(0), Uuid(1)}));
}

TEST_F(NcclWorkers, ANonblockingSetUpWaitsFromItsFirstPollAndEndsWithItsLast) {
  Hire(2);
  EXPECT_EQ(Init(0, /*blocking=*/false), ncclInProgress);
  EXPECT_EQ(Ints(Table("pending"), "blocked"), IntList{0});
  EXPECT_EQ(Poll(0), ncclInProgress);
  EXPECT_EQ(Ints(Table("pending"), "blocked"), IntList{1});
  EXPECT_EQ(Init(1, /*blocking=*/false), ncclInProgress);
  EXPECT_EQ(Poll(0), ncclSuccess);
  EXPECT_EQ(Calls(), TextList{"0 setup 1 ok"});

  // Rank 1 never asks through the wrapper, but its next call shows that the set-up is over.
  for (Worker& worker : workers) EXPECT_EQ(worker.AllReduce(), ncclInProgress);
  EXPECT_EQ(Calls(), (TextList{"0 setup 1 ok", "1 setup 1 ok"}));
}

TEST_F(NcclWorkers, AWatchdogAbortsASetUp) {
  Hire(2);
  EXPECT_EQ(Init(0, /*blocking=*/false), ncclInProgress);
  EXPECT_EQ(Init(1, /*blocking=*/false), ncclInProgress);
  handles.erase(handles.begin());
  std::thread([&] { EXPECT_EQ(workers[0].comm.Abort(), ncclSuccess); }).join();
  workers.clear();
  EXPECT_EQ(Calls(), (TextList{"0 setup 1 aborted", "1 setup 1 unfinished"}));
}

TEST_F(NcclWorkers, AFailedSetUpSaysSo) {
  Hire(2);
  nccl::Group group;
  for (Worker& worker : workers) {
    EXPECT_EQ(worker.comm.InitRank(), ncclSuccess);  // Both on one GPU.
    handles.push_back(worker.comm.get());
  }
  EXPECT_EQ(group.End(), ncclInvalidUsage);
  EXPECT_EQ(Calls(), (TextList{"0 setup 1 failed", "1 setup 1 failed"}));
}

TEST_F(NcclWorkers, ASplitIsASetUpOfItsParentAndItsMembersAgreeOnIds) {
  Connect(3);
  EXPECT_EQ(workers[0].comm.Split(0, 0, nullptr, nullptr), ncclInvalidArgument);
  std::array<std::array<std::uint64_t, 3>, 2> ids{};
  for (auto& round : ids) {
    std::array<ncclComm_t, 3> children{};
    nccl::Group group;
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_EQ(workers[rank].comm.Split(rank % 2, -rank, &children[rank], &round[rank]),
                ncclSuccess);
    }
    ASSERT_EQ(group.End(), ncclSuccess);
    handles.insert(handles.end(), children.begin(), children.end());
    EXPECT_EQ(round[0], round[2]);
    EXPECT_NE(round[0], round[1]);
    EXPECT_EQ(nccl::Comm(children[0], "even", round[0]).communicator().rank(), 1);
  }
  EXPECT_NE(ids[0][0], ids[1][0]);
  TextList first = Calls();
  first.resize(5);
  EXPECT_EQ(first, (TextList{"0 setup -1 cancelled", "0 setup 1 ok", "0 setup 2 ok", "0 setup 3 ok",
                             "1 setup 1 ok"}));
}

TEST_F(NcclWorkers, AHeldGroupShowsWhileOpenAndLaunchesAtItsOutermostEnd) {
  Connect(2);
  EXPECT_EQ(workers[0].AllReduce(), ncclSuccess);
  EXPECT_EQ(workers[1].group.Start(), ncclSuccess);
  EXPECT_EQ(workers[1].group.Start(), ncclSuccess);
  EXPECT_EQ(workers[1].AllReduce(), ncclSuccess);
  nccl::HeldGroup moved = std::move(workers[1].group);
  EXPECT_EQ(moved.End(), ncclSuccess);
  EXPECT_TRUE(moved.open());

  Rows open;
  ASSERT_TRUE(Eventually([&] { return (open = Table("pending")).size() == 3; }));
  SortBy(open, "rank");
  EXPECT_EQ(Ints(open, "rank"), (IntList{0, 1, 1}));
  EXPECT_EQ(open[1].Text("name"), "open NCCL group");
  EXPECT_EQ(open[2].Int("seq"), 2);
  EXPECT_EQ(open[2].Int("started"), 0);
  EXPECT_EQ(Calls().size(), 2U);

  EXPECT_EQ(moved.End(), ncclSuccess);
  EXPECT_EQ(Calls(),
            (TextList{"0 all_reduce 2 ok", "0 setup 1 ok", "1 all_reduce 2 ok", "1 setup 1 ok"}));
  EXPECT_TRUE(Table("pending").empty());
  EXPECT_EQ(Dropped(), Drops{});
}

TEST_F(NcclWorkers, AHeldGroupRefusesMisuseAndEndsWithItsWorker) {
  Connect(2);
  {
    nccl::HeldGroup group;
    EXPECT_EQ(group.End(), ncclInvalidUsage);
    EXPECT_EQ(group.Start(), ncclSuccess);
    for (Worker& worker : workers) EXPECT_EQ(worker.AllReduce(), ncclSuccess);
    std::thread([&] {
      EXPECT_EQ(group.Start(), ncclInvalidUsage);
      EXPECT_EQ(group.End(), ncclInvalidUsage);
    }).join();
    EXPECT_EQ(Calls().size(), 2U);
  }
  EXPECT_EQ(Calls().size(), 4U);
}

}  // namespace
}  // namespace rankscope::test
