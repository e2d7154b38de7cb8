// The NCCL plugin under callbacks that the test makes up, among them those that NCCL should not.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "cpp/support/recording.h"
#include "doubles/nccl/profiler_abi.h"
#include "rankscope/c.h"
#include "rankscope/context.h"
#include "rankscope/detail/nccl_plugin.h"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define COUNTS_ALLOCATIONS
thread_local int allocations = 0;
extern "C" void* __libc_malloc(std::size_t);
extern "C" void* malloc(std::size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}
#endif

namespace rankscope {
namespace {

using doubles::Descriptor;
using Rows = std::vector<MemorySink::Row>;

constexpr std::uint64_t kGpuNs = 5'000'000'000'000;
constexpr std::uint64_t kMs = 1'000'000;

class NcclPlugin : public testing::Test {
 protected:
  static void* Open() {
    setenv("RANKSCOPE_NCCL_LINKS", "1", 1);
    return dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  }

  static Config Roomy() {
    Config config;
    config.ring_bytes = std::size_t{16} << 20;
    return config;
  }

  template <typename Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library, name));
  }

  void TearDown() override {
    plugin.Finalize(comm);
    recording.recorder.Flush();
    Find<decltype(rankscope_nccl_leave)>("rankscope_nccl_leave")();
  }

  void* Issue(bool captured = false) {
    return plugin.Start(comm, Descriptor::CollApi(nullptr, "AllReduce", 8, "ncclFloat16", 0,
                                                  reinterpret_cast<void*>(0x70), captured));
  }

  void* Launch(void* issued, std::uint8_t channels = 2) {
    void* call =
        plugin.Start(comm, Descriptor::Coll(issued, "AllReduce", 8, "ncclFloat16", 0, channels));
    plugin.Stop(call);
    return call;
  }

  void* Begin(void* call, std::uint64_t ns = 0) {
    return plugin.Start(comm, Descriptor::KernelCh(call, 0, kGpuNs + ns));
  }

  void End(void* channel, std::uint64_t ns) {
    plugin.Record(channel, doubles::kKernelChStop, kGpuNs + ns);
    plugin.Stop(channel);
  }

  void Run(void* call, std::uint64_t ns = 1000) {
    void* first = Begin(call);
    End(Begin(call), ns);
    End(first, ns);
  }

  Rows Calls() { return recording.Rows("collectives"); }
  MemorySink::Row Comm() { return recording.Rows("communicators").at(0); }

  test::Recording recording{Roomy()};
  void* library = Open();
  doubles::Plugin plugin{library, 5};
  int mask = 0;
  void* comm = plugin.Init(77, &mask, nullptr, 4, 1);
};

TEST_F(NcclPlugin, ACallLastsFromItsFirstChannelsStartToItsLastOnesEnd) {
  Context context;
  context.step = 9;
  context.origin = Name("fuse");
  const ContextScope scope(context);
  void* call = Launch(Issue());
  void* late = Begin(call, 300);
  End(Begin(call, 100), 900);
  End(late, 700);
  const Rows rows = Calls();
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].Int("duration_ns"), 800);
  EXPECT_GE(rows[0].Int("start_ns"), rows[0].Int("enqueue_ns"));
  EXPECT_LE(rows[0].Int("start_ns"), rankscope_now_ns());
  EXPECT_EQ(rows[0].Int("step"), 9);
  EXPECT_EQ(rows[0].Text("origin"), "fuse");
  EXPECT_EQ(rows[0].Int("bytes"), 16);
  EXPECT_EQ(rows[0].Text("status"), "ok");
}

TEST_F(NcclPlugin, HeartbeatsFollowACallThroughEachState) {
  const auto open = [&] { return recording.Rows("pending").at(0); };
  void* group = plugin.Start(comm, Descriptor::GroupApi(2));
  void* issued = Issue();
  EXPECT_EQ(open().Int("started"), 0);
  EXPECT_EQ(open().Int("seq"), 1);
  plugin.Record(group, doubles::kGroupEndApiStart);
  EXPECT_EQ(open().Int("blocked"), 1) << "it is connecting to its peers";
  void* call = Launch(issued);
  plugin.Stop(group);
  EXPECT_EQ(open().Int("started"), 0);
  void* first = Begin(call);
  void* second = Begin(call);
  End(first, 10);
  EXPECT_EQ(open().Int("started"), 1);
  EXPECT_EQ(Comm().Int("enqueued_seq"), 1);
  EXPECT_EQ(Comm().Int("finished_seq"), 0);
  End(second, 10);
  EXPECT_TRUE(recording.Rows("pending").empty());
  EXPECT_EQ(Comm().Int("finished_seq"), 1);
}

TEST_F(NcclPlugin, CallsThatNcclTellsNoMoreOfAreRowsAndNoHang) {
  void* group = plugin.Start(comm, Descriptor::GroupApi(1));
  Issue();  // As a symmetric kernel in NCCL 2.28.
  plugin.Stop(group);
  Launch(Issue(), 0);
  plugin.Start(comm, Descriptor::Coll(Issue(true), "AllReduce", 8, "ncclFloat16", 0, 2, ""));
  plugin.Start(comm, Descriptor::P2p(nullptr, "Send", 8, "ncclInt8", 1, 1));  // To itself.
  EXPECT_TRUE(recording.Rows("pending").empty());
  ASSERT_EQ(Calls().size(), 4);
  for (const MemorySink::Row& row : Calls()) {
    EXPECT_EQ(row.Text("timer"), "enqueue");
    EXPECT_EQ(row.Text("status"), std::nullopt);
  }
  EXPECT_EQ(Comm().Int("finished_seq"), 2);
}

TEST_F(NcclPlugin, AChannelWithNoWorkIsNotWaitedFor) {
  End(Begin(Launch(Issue(), 4)), 500);
  ASSERT_TRUE(test::Eventually([&] { return Calls().size() == 1; }));
  EXPECT_EQ(Calls()[0].Int("duration_ns"), 500);
}

TEST_F(NcclPlugin, ASilentCallEndsWithItsKernel) {
  void* kernel = plugin.Start(comm, Descriptor(doubles::kGroup, nullptr));
  Launch(Issue());
  void* heard = Launch(Issue());
  plugin.Stop(kernel);
  Run(heard);
  ASSERT_TRUE(test::Eventually([&] { return Calls().size() == 2; }));
  EXPECT_EQ(Calls()[0].Int("group"), Calls()[1].Int("group"));
  EXPECT_TRUE(recording.Rows("pending").empty());
}

TEST_F(NcclPlugin, ACallThatIsCutShortIsAborted) {
  plugin.Stop(Begin(Launch(Issue())));
  Launch(Issue());
  plugin.Finalize(comm);
  ASSERT_EQ(Calls().size(), 2);
  for (const MemorySink::Row& row : Calls()) EXPECT_EQ(row.Text("status"), "aborted");
  EXPECT_EQ(Comm().Text("state"), "aborted");
  EXPECT_EQ(Comm().Int("finished_seq"), 0);
}

TEST_F(NcclPlugin, ALongCallIsASuccessOnlyIfItsCommunicatorLivesOn) {
  Run(Launch(Issue()), 6000 * kMs);
  recording.recorder.Flush();
  void* last = Launch(Issue());
  void* queued = Launch(Issue());
  Run(last, 6000 * kMs);
  Run(queued);
  plugin.Finalize(comm);
  const Rows rows = Calls();
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].Text("status"), "ok");
  EXPECT_EQ(rows[1].Text("status"), std::nullopt);
  EXPECT_EQ(rows[2].Text("status"), std::nullopt);
}

TEST_F(NcclPlugin, ACallIsNoSuccessBecauseItsAbortIsSlow) {
  Run(Launch(Issue()), 600'000 * kMs);
  std::this_thread::sleep_for(std::chrono::milliseconds(2200));
  plugin.Finalize(comm);
  EXPECT_EQ(Calls().at(0).Text("status"), std::nullopt);
}

TEST_F(NcclPlugin, ACallIsNoSuccessBecauseTheProgramExitsDuringItsAbort) {
  Run(Launch(Issue()), 600'000 * kMs);
  Find<decltype(rankscope_nccl_leave)>("rankscope_nccl_leave")();
  recording.recorder.Stop();
  EXPECT_EQ(recording.sink->Rows("collectives").at(0).Text("status"), std::nullopt);
}

TEST_F(NcclPlugin, TakesNamesAndAbortsFromTheLayerAbove) {
  const std::int32_t members[] = {3, 7, 11, 15};
  const auto describe = Find<decltype(rankscope_nccl_describe)>("rankscope_nccl_describe");
  const auto announce = Find<decltype(rankscope_nccl_announce)>("rankscope_nccl_announce");
  announce(describe("of another size", 1, 2, members, nullptr));
  Run(Launch(Issue()));
  const std::uint32_t names = describe("dp", 1, 4, members, "GPU-1");
  announce(names);
  void* call = Launch(Issue());
  Find<decltype(rankscope_nccl_aborting)>("rankscope_nccl_aborting")(names);
  Run(call);
  const Rows rows = Calls();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].Text("comm"), "nccl of 4");
  EXPECT_EQ(rows[1].Text("comm"), "dp");
  EXPECT_EQ(rows[1].Int("rank"), 7);
  EXPECT_EQ(rows[1].Text("device"), "GPU-1");
  EXPECT_EQ(rows[1].Text("status"), "aborted");
  EXPECT_EQ(Comm().Text("members"), "[3,7,11,15]");
}

TEST_F(NcclPlugin, StepsThatOverlapCountTheirTimeOnce) {
  void* call = Launch(Issue());
  EXPECT_EQ(plugin.Start(comm, Descriptor::ProxyOp(call, getpid() + 1, 0, 2, 1)), nullptr);
  const std::int64_t before_ns = rankscope_now_ns();
  std::vector<void*> steps;
  for (int step = 0; step < 8; ++step) {
    void* op = plugin.Start(comm, Descriptor::ProxyOp(call, getpid(), step % 2, 2, 1));
    steps.push_back(plugin.Start(comm, Descriptor::ProxyStep(op, step / 2)));
    plugin.Record(steps.back(), doubles::kSendWait, 1000 + step);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  for (void* step : steps) plugin.Stop(step);
  const std::int64_t elapsed_ns = rankscope_now_ns() - before_ns;
  plugin.Finalize(comm);
  std::int64_t count = 0, bytes = 0, busy_ns = 0;
  for (const MemorySink::Row& row : recording.Rows("links")) {
    EXPECT_EQ(row.Int("peer"), 2);
    count += row.Int("steps").value_or(0);
    bytes += row.Int("bytes").value_or(0);
    busy_ns += row.Int("busy_ns").value_or(0);
  }
  EXPECT_EQ(count, 8);
  EXPECT_EQ(bytes, 8028);
  EXPECT_GE(busy_ns, 5 * kMs);
  EXPECT_LE(busy_ns, elapsed_ns);
}

TEST_F(NcclPlugin, StaleHandlesAndDlcloseHarmNoLaterCommunicator) {
  void* stale_comm = comm;
  void* stale_call = Launch(Issue());
  void* stale_channel = Begin(stale_call);
  plugin.Finalize(comm);
  dlclose(library);
  library = Open();
  comm = plugin.Init(78, &mask, "again", 4, 1);
  void* call = Launch(Issue());
  EXPECT_EQ(plugin.Start(stale_comm, Descriptor::Coll(nullptr, "Reduce", 1, "ncclInt8", 0, 1)),
            nullptr);
  Run(stale_call);
  End(stale_channel, 5);
  plugin.Finalize(stale_comm);
  Run(call, 123);
  const Rows rows = Calls();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[1].Text("comm"), "again");
  EXPECT_EQ(rows[1].Int("seq"), 1);
  EXPECT_EQ(rows[1].Int("duration_ns"), 123);
}

TEST_F(NcclPlugin, AnyCallbacksFromAnyThreadLeaveEachLaunchAccountedFor) {
  std::vector<std::atomic<void*>> handles(64);
  std::atomic<int> launches{0};
  const auto make_noise = [&](unsigned seed) {
    std::mt19937_64 random(seed);
    for (int i = 0; i < 3000; ++i) {
      void* other =
          random() % 8 == 0 ? reinterpret_cast<void*>(random()) : handles[random() % 64].load();
      const auto small = static_cast<std::uint8_t>(random() % 4);
      const int peer = static_cast<int>(random() % 8) - 2;
      const Descriptor events[] = {
          Descriptor::Coll(other, "AllGather", random(), "ncclFloat64", peer, small),
          Descriptor::P2p(other, nullptr, random(), nullptr, peer, small),
          Descriptor::CollApi(other, "A name that is longer than any", 1, "ncclFloat4", peer, other,
                              true),
          Descriptor::KernelCh(other, small, random()),
          Descriptor::ProxyOp(other, getpid(), static_cast<std::uint8_t>(random()), peer, 1),
          Descriptor::ProxyStep(other, static_cast<int>(random())),
          Descriptor::GroupApi(peer),
          Descriptor(std::uint64_t{1} << (11 + random() % 53), other),
      };
      const std::size_t which = random() % std::size(events);
      handles[random() % 64] = plugin.Start(comm, events[which]);
      launches += which < 2 ? 1 : 0;
      for (const int state :
           {doubles::kKernelChStop, doubles::kSendWait, doubles::kGroupEndApiStart}) {
        plugin.Record(handles[random() % 64], state, random());
        plugin.Record(other, state);
      }
      plugin.Stop(other);
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (unsigned seed = 0; seed < 3; ++seed) threads.emplace_back(make_noise, seed);
  for (int other = 0; other < 5; ++other) {
    int unused = 0;
    plugin.Finalize(plugin.Init(100 + other, &unused, nullptr, 2, 0));
    recording.recorder.Flush();
  }
  for (std::thread& thread : threads) thread.join();
  plugin.Finalize(comm);
  EXPECT_EQ(Calls().size(), launches);
}

TEST_F(NcclPlugin, WhatIsOpenWhenTheRecorderStopsIsUnfinished) {
  Begin(Launch(Issue()));
  Find<decltype(rankscope_nccl_leave)>("rankscope_nccl_leave")();
  recording.recorder.Stop();
  EXPECT_EQ(recording.sink->Rows("collectives").at(0).Text("status"), "unfinished");
  EXPECT_EQ(recording.sink->Rows("pending").at(0).Int("started"), 1);
}

TEST_F(NcclPlugin, AFloodLeavesTheNumbersRightAndNothingOpen) {
  constexpr int kCalls = 50'000;
  recording.recorder.SetEnabled(false);
  for (int i = 0; i < kCalls; ++i) Run(Launch(nullptr));
  recording.recorder.SetEnabled(true);
  recording.recorder.Flush();
  Run(Launch(Issue()));
  ASSERT_EQ(Calls().size(), 1);
  EXPECT_EQ(Calls()[0].Int("seq"), kCalls + 1);
  EXPECT_TRUE(recording.Rows("pending").empty());
}

TEST_F(NcclPlugin, ALargerCommunicatorCorrectsTheRanksThatWereTakenFromASmallerOne) {
  void* const host[] = {plugin.Init(200, &mask, "host", 2, 0),
                        plugin.Init(200, &mask, "host", 2, 1)};
  void* const world[] = {plugin.Init(201, &mask, "world", 8, 4),
                         plugin.Init(201, &mask, "world", 8, 5)};
  for (void* member : {world[1], host[1], world[1]}) {
    void* issued = plugin.Start(member, Descriptor::CollApi(nullptr, "AllReduce", 8, "ncclInt8", 0,
                                                            reinterpret_cast<void*>(0x90), false));
    Run(plugin.Start(member, Descriptor::Coll(issued, "AllReduce", 8, "ncclInt8", 0, 2)));
  }
  const Rows rows = Calls();
  EXPECT_EQ(rows.size(), 3);
  for (const MemorySink::Row& row : rows) EXPECT_EQ(row.Int("rank"), 5);
  for (void* member : {host[0], host[1], world[0], world[1]}) plugin.Finalize(member);
}

#ifdef COUNTS_ALLOCATIONS
TEST_F(NcclPlugin, CallbacksDoNotAllocate) {
  Run(Launch(Issue()));
  const int before = allocations;
  for (int i = 0; i < 1000; ++i) Run(Launch(Issue()));
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(Calls().size(), 1001);
}
#endif

}  // namespace
}  // namespace rankscope
