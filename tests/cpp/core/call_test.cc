#include <gtest/gtest.h>

#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"
#include "record/call_slot.h"
#include "record/polling.h"

namespace rankscope {
namespace {

using Kind = CollectiveKind;
using internal::kMillisecondNs;
using Numbers = std::vector<std::int64_t>;

void Sleep(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

void Compute(std::int64_t cpu_ns) {
  const auto used_ns = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * internal::kSecondNs + time.tv_nsec;
  };
  for (const std::int64_t until_ns = used_ns() + cpu_ns; used_ns() < until_ns;) continue;
}

Numbers Column(const std::vector<MemorySink::Row>& rows, const char* name) {
  Numbers values(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) values[i] = rows[i].Int(name).value_or(-1);
  return values;
}

CallResult From(int peer, int tag) {
  CallResult result;
  result.peer = peer;
  result.tag = tag;
  result.bytes = 24;
  return result;
}

class CallTest : public testing::Test {
 protected:
  std::vector<MemorySink::Row> Rows() { return recording.Rows("collectives"); }

  test::Recording recording;
  Communicator comm{"world", 80, 0, 3, {4, 5, 6}};
};

TEST_F(CallTest, KeepsTheBlockedTimeApartAndEndsOnAnotherThread) {
  std::vector<Call> calls;
  {
    Context context;
    context.step = 7;
    const ContextScope tags(context);
    calls.emplace_back(comm, Kind::kAllReduce, 64);
    calls.emplace_back(comm, Kind::kSend, 8, 1);
  }
  Sleep(20);
  std::thread([&] {
    for (int round = 0; round < 2; ++round) {
      calls[0].Block();
      Sleep(5);
      calls[0].Unblock();
    }
    calls.clear();
  }).join();

  const auto rows = Rows();
  ASSERT_EQ(Column(rows, "step"), (Numbers{7, 7}));
  EXPECT_GE(rows[0].Int("blocked_ns"), 9 * kMillisecondNs);
  EXPECT_GE(rows[0].Int("duration_ns"), *rows[0].Int("blocked_ns") + 19 * kMillisecondNs);
  EXPECT_EQ(rows[1].Int("blocked_ns"), 0);
  EXPECT_EQ(rows[1].Int("rank"), 4);
}

TEST_F(CallTest, AWaitForAnyCountsForTheCallThatEndsIt) {
  Call first(comm, Kind::kRecv, 8, 1), second(comm, Kind::kRecv, 8, 2);
  first.BlockOnAny();
  second.BlockOnAny();
  Sleep(5);
  second.Finish();
  first.Unblock();
  first.Finish();
  const Numbers blocked = Column(Rows(), "blocked_ns");
  EXPECT_GE(blocked.at(0), 4 * kMillisecondNs);
  EXPECT_EQ(blocked.at(1), 0);
}

TEST_F(CallTest, NumbersEachTagApartAndWildcardsAtTheirEnd) {
  Call any(comm, Kind::kRecv, std::nullopt, Call::kAny, Call::kAny);
  Call(comm, Kind::kRecv, 8, 2, 10).Finish();
  Call(comm, Kind::kRecv, 8, 2, 11).Finish();
  Call(comm, Kind::kSend, 8, 2, 10).Finish();
  recording.recorder.SetEnabled(false);
  Call(comm, Kind::kRecv, 8, 2, Call::kAny).Finish(From(2, 10));
  recording.recorder.SetEnabled(true);
  any.Finish(From(2, 10));

  const auto rows = Rows();
  EXPECT_EQ(Column(rows, "seq"), (Numbers{1, 1, 1, 3}));
  EXPECT_EQ(Column(rows, "tag"), (Numbers{10, 11, 10, 10}));
  EXPECT_EQ(rows.at(3).Int("peer"), 2);
  EXPECT_EQ(rows.at(3).Int("bytes"), 24);
}

TEST_F(CallTest, AReceiveThatIsPostedEarlyShiftsNoOtherSmallTag) {
  const Call stop(comm, Kind::kRecv, 8, 1, 250);
  for (int tag = 0; tag < 250; ++tag) Call(comm, Kind::kRecv, 8, 1, tag).Finish();
  EXPECT_EQ(Column(Rows(), "seq"), Numbers(250, 1));
}

TEST_F(CallTest, AWildcardIsNumberedAfterItsCommunicatorHasClosed) {
  Call any;
  {
    const Communicator brief("brief", 81, 0, 2);
    Call(brief, Kind::kRecv, 8, 1, 4).Finish();
    any = Call(brief, Kind::kRecv, 8, Call::kAny, 4);
  }
  ASSERT_EQ(Rows().size(), 1u);
  { const Communicator later("later", 82, 0, 2); }
  any.Finish(From(1, 4));
  EXPECT_EQ(Column(Rows(), "seq"), (Numbers{1, 2}));
}

TEST_F(CallTest, WhatDidNotHappenGivesItsNumberBack) {
  Call(comm, Kind::kRecv, 8, 1, 3).Discard();
  CallResult cancelled;
  cancelled.status = Status::kCancelled;
  Call(comm, Kind::kRecv, 8, 1, 3).Finish(cancelled);
  Call(comm, Kind::kRecv, 8, 1, 3).Finish();
  const auto rows = Rows();
  EXPECT_EQ(Column(rows, "seq"), (Numbers{-1, 1}));
  EXPECT_EQ(rows.at(0).Text("status"), "cancelled");
}

TEST_F(CallTest, HeartbeatsTellPostedFromBlockedAndListTheBlockedFirst) {
  Call posted(comm, Kind::kSend, 8, 1, 5);
  Call awaited(comm, Kind::kRecv, std::nullopt, Call::kAny, 6);
  Sleep(5);
  awaited.Block();
  const auto pending = recording.Rows("pending");
  ASSERT_EQ(Column(pending, "blocked"), (Numbers{1, 0}));
  EXPECT_EQ(Column(pending, "peer"), (Numbers{-1, 1}));
  EXPECT_EQ(Column(pending, "seq"), (Numbers{-1, 1}));
  EXPECT_EQ(Column(pending, "tag"), (Numbers{6, 5}));
  EXPECT_GE(pending[0].Int("progress_ns"), *pending[0].Int("start_ns") + 4 * kMillisecondNs);
}

TEST_F(CallTest, APollingLoopShowsAsBlockedOnlyWhileItRuns) {
  Call call(comm, Kind::kRecv, 8, 1);
  std::atomic<bool> stop{false};
  std::thread poller([&] {
    while (!stop) call.Polled();
  });
  const auto shows = [&](int blocked) {
    return test::Eventually(
        [&] { return recording.Rows("pending").at(0).Int("blocked") == blocked; });
  };
  EXPECT_TRUE(shows(1));
  stop = true;
  poller.join();
  EXPECT_TRUE(shows(0));
}

TEST_F(CallTest, WorkBetweenPollsIsNotWaiting) {
  Call call(comm, Kind::kRecv, 8, 1);
  for (int round = 0; round < 10; ++round) {
    call.Polled();
    Compute(kMillisecondNs);
  }
  call.Finish();
  EXPECT_EQ(Rows().at(0).Int("blocked_ns"), 0);
}

TEST_F(CallTest, WhatLiesBetweenTheLastPollAndABlockingWaitIsNotWaiting) {
  for (int round = 0; round < 20; ++round) {
    Call call(comm, Kind::kRecv, 8, 1);
    call.Polled();
    Sleep(1);  // As for a disk or a GPU.
    call.Block();
  }
  for (const auto& row : Rows()) {
    EXPECT_GE(*row.Int("duration_ns") - *row.Int("blocked_ns"), kMillisecondNs * 9 / 10);
  }
}

TEST(Polling, GivesEachWaitOnceButToAllThatEndTogether) {
  internal::Polling polling;
  std::int64_t now_ns = internal::kSecondNs;
  const auto spin = [&](int polls) {
    for (int i = 0; i < polls; ++i) polling.Poll(now_ns += 1000);
  };
  spin(11);
  EXPECT_EQ(polling.Collect(now_ns, 0), 10'000);
  EXPECT_EQ(polling.Collect(now_ns, 4000), 6000);
  spin(4);
  EXPECT_EQ(polling.Collect(now_ns, 0), 3000);
  EXPECT_EQ(polling.Collect(now_ns + kMillisecondNs, 0), 0);
}

TEST(Polling, ALongWaitOutlastsAHiccupButNotWork) {
  internal::Polling polling;
  std::int64_t now_ns = internal::kSecondNs;
  const auto poll_after = [&](std::int64_t cpu_ns) {
    Compute(cpu_ns);
    polling.Poll(now_ns += internal::kSecondNs);
  };
  ASSERT_TRUE(test::Eventually([&] {
    poll_after(0);
    return polling.since_ns() < now_ns;
  }));
  const std::int64_t since_ns = polling.since_ns();
  poll_after(kMillisecondNs);
  EXPECT_EQ(polling.since_ns(), since_ns);
  poll_after(12 * kMillisecondNs);
  EXPECT_EQ(polling.since_ns(), now_ns);
}

TEST(Polling, SleepBetweenPollsIsWaiting) {
  // An interrupt can be charged to the thread, so one round without any is enough.
  EXPECT_TRUE(test::Eventually([] {
    internal::Polling polling;
    polling.Poll(internal::kSecondNs);
    return polling.Collect(2 * internal::kSecondNs, 0) == internal::kSecondNs;
  }));
}

TEST_F(CallTest, EndsAsThrewAbortedOrUnfinished) {
  EXPECT_THROW(
      {
        const Call call(comm, Kind::kBarrier, 0);
        throw std::runtime_error("x");
      },
      std::runtime_error);
  std::optional<Communicator> gone(std::in_place, "gone", 81, 0, 2);
  Call aborted(*gone, Kind::kBarrier, 0);
  gone->MarkAborted();
  gone.reset();
  aborted.Finish();
  Call open(comm, Kind::kBarrier, 0);
  recording.recorder.Flush();
  const RowTotals totals = recording.recorder.Stop();
  open.Finish();

  const auto rows = Rows();
  ASSERT_EQ(rows.size(), 3U);
  EXPECT_EQ(totals.dropped, 0U);
  EXPECT_EQ(rows[0].Text("status"), "threw");
  EXPECT_EQ(rows[1].Text("status"), "aborted");
  EXPECT_EQ(rows[2].Text("status"), "unfinished");
  EXPECT_EQ(rows[2].Int("duration_ns"), std::nullopt);
}

TEST_F(CallTest, BeyondTheLimitCallsAreCountedAndStillNumbered) {
  std::vector<Call> calls(internal::kMaxOpenCalls + 2);
  for (Call& call : calls) call = Call(comm, Kind::kSend, 8, 1);
  EXPECT_EQ(TakeSnapshot().rows.value->dropped_by_reason.at("too_many_calls"), 2U);
  for (Call& call : calls) call.Discard();
  Call(comm, Kind::kSend, 8, 1).Finish();
  EXPECT_EQ(Column(Rows(), "seq"), Numbers{3});
}

TEST_F(CallTest, TakesFinishedCallsWithTheirOwnNumbersAndTimes) {
  FinishedCall call;
  call.seq = 41;
  call.start_ns = 1000;
  call.duration_ns = 50;
  call.timer = "kernel";
  AddCall(comm, call);
  AddCall(comm, {});
  const auto rows = Rows();
  ASSERT_EQ(Column(rows, "seq"), (Numbers{41, 42}));
  EXPECT_EQ(Column(rows, "duration_ns"), (Numbers{50, -1}));
  EXPECT_EQ(rows[0].Text("timer"), "kernel");
  EXPECT_EQ(rows[0].Int("blocked_ns"), std::nullopt);
  EXPECT_EQ(recording.Rows("communicators").at(0).Int("finished_seq"), 42);
}

TEST_F(CallTest, EveryRowIsAccountedForWhileThreadsRaceWithHeartbeats) {
  constexpr int kThreads = 4, kRounds = 400;
  std::atomic<int> running{kThreads};
  std::vector<std::thread> threads(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads[t] = std::thread([&, t] {
      for (int round = 0; round < kRounds; ++round) {
        Call call(Communicator("brief", 1000 + t, 0, 2), Kind::kRecv, 8, 1, round);
        call.Polled();
        call.Block();
      }
      --running;
    });
  }
  while (running > 0) recording.recorder.Flush();
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(Rows().size(), std::size_t{kThreads} * kRounds);
}

}  // namespace
}  // namespace rankscope
