#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <thread>

#include "base/clock.h"
#include "cpp/core/inline_step.h"
#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"
#include "record/publish.h"

namespace rankscope {
namespace {

using test::Recording;

static_assert(!std::is_move_constructible_v<ScopedTimer>);

TEST(Scope, NestsAndLiesOnTheProcessClock) {
  Recording recording;
  const std::int64_t before = internal::NowNs();
  {
    RANKSCOPE_SCOPE("outer");
    const ScopedTimer inner(std::string("in") + "ner");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::int64_t after = internal::NowNs();
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 2U);
  const auto &inner = rows[0], &outer = rows[1];
  EXPECT_EQ(inner.Text("name"), "inner");
  EXPECT_EQ(inner.Int("depth"), 1);
  EXPECT_EQ(outer.Int("depth"), 0);
  EXPECT_EQ(outer.Text("timer"), "host");
  EXPECT_EQ(outer.Text("status"), "ok");
  EXPECT_EQ(outer.Int("thread"), internal::ThreadId());
  for (const char* unknown : {"rank", "step", "stream"})
    EXPECT_EQ(outer.Int(unknown), std::nullopt);
  const auto end = [](const auto& row) { return *row.Int("start_ns") + *row.Int("duration_ns"); };
  constexpr std::int64_t kConversionErrorNs = 100'000;
  EXPECT_GE(outer.Int("start_ns"), before - kConversionErrorNs);
  EXPECT_GE(inner.Int("start_ns"), outer.Int("start_ns"));
  EXPECT_GE(inner.Int("duration_ns"), 20'000'000 - kConversionErrorNs);
  EXPECT_LE(end(inner), end(outer));
  EXPECT_LE(end(outer), after + kConversionErrorNs);
}

TEST(Scope, KeepsItsNameInAnInlineFunctionOfTwoFiles) {
  Recording recording;
  test::InlineStep();
  test::InlineStepFromAnotherFile();
  std::string names;
  for (const auto& row : recording.Rows("spans")) names += *row.Text("name") + " ";
  EXPECT_EQ(names, "forward backward forward backward ");
}

TEST(Scope, SaysHowItEnded) {
  struct Cleanup {
    ~Cleanup() { RANKSCOPE_SCOPE("during unwinding"); }
  };
  Recording recording;
  const auto throws = [] {
    RANKSCOPE_SCOPE("throws");
    const Cleanup cleanup;
    throw std::runtime_error("no");
  };
  EXPECT_THROW(throws(), std::runtime_error);
  ScopedTimer("fails").Fail();
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 3U);
  EXPECT_EQ(rows[0].Text("status"), "ok");
  EXPECT_EQ(rows[1].Text("status"), "threw");
  EXPECT_EQ(rows[2].Text("status"), "failed");
}

TEST(Scope, TakesTheContextInForceAtItsBegin) {
  Context outer;
  outer.op = OpId(42);
  outer.step = 1;
  const ContextScope before_the_recorder(outer);
  Config config;
  config.rank = 9;
  Recording recording(config);
  {
    RANKSCOPE_SCOPE("first");
    Context inner;
    inner.step = 2;
    inner.rank = 3;
    const ContextScope tags(inner);
    RANKSCOPE_SCOPE("second");
  }
  { RANKSCOPE_SCOPE("third"); }
  std::thread([] { RANKSCOPE_SCOPE("elsewhere"); }).join();
  std::set<std::string> seen;
  for (const auto& row : recording.Rows("spans")) {
    seen.insert(*row.Text("name") + " " + row.Text("op").value_or("-") + " " +
                std::to_string(row.Int("step").value_or(-1)) + " " +
                std::to_string(*row.Int("rank")));
  }
  EXPECT_EQ(seen, (std::set<std::string>{"first 42 1 9", "second 42 2 3", "third 42 1 9",
                                         "elsewhere - -1 9"}));
}

TEST(Scope, FollowsTheSwitch) {
  Recording recording;
  {
    RANKSCOPE_SCOPE("began on");
    recording.recorder.SetEnabled(false);
    EXPECT_FALSE(recording.recorder.enabled());
  }
  {
    RANKSCOPE_SCOPE("began off");
    recording.recorder.SetEnabled(true);
  }
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].Text("name"), "began on");
  EXPECT_EQ(recording.recorder.Stop().dropped, 0U);
}

TEST(Scope, ShowsWhileOpenAndIsUnfinishedAtStop) {
  std::optional<ScopedTimer> stuck;
  {
    Recording recording;
    stuck.emplace("stuck");
    const auto pending = recording.Rows("pending");
    ASSERT_EQ(pending.size(), 1U);
    EXPECT_EQ(pending[0].Text("what"), "scope");
    EXPECT_EQ(pending[0].Text("name"), "stuck");
    recording.recorder.Stop();
    const auto rows = recording.sink->Rows("spans");
    ASSERT_EQ(rows.size(), 1U);
    EXPECT_EQ(rows[0].Text("status"), "unfinished");
    EXPECT_EQ(rows[0].Int("duration_ns"), std::nullopt);
    EXPECT_EQ(recording.sink->Rows("pending").size(), 1U);
  }
  Recording next;
  stuck.reset();
  EXPECT_TRUE(next.Rows("spans").empty());
}

TEST(Scope, MayEndOutOfOrderOrOnAnotherThread) {
  Recording recording;
  std::optional<ScopedTimer> first(std::in_place, "first");
  std::optional<ScopedTimer> second(std::in_place, "second");
  first.reset();
  std::thread([&] { second.reset(); }).join();
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].Text("name"), "first");
  EXPECT_EQ(rows[1].Text("name"), "second");
  EXPECT_EQ(rows[1].Text("status"), "ok");
  EXPECT_TRUE(recording.Rows("pending").empty());
}

TEST(Scope, CountsWhatIsNestedTooDeep) {
  Recording recording;
  const std::function<void(int)> nest = [&](int levels) {
    RANKSCOPE_SCOPE("level");
    if (levels > 1) nest(levels - 1);
  };
  nest(300);
  EXPECT_EQ(recording.Rows("spans").size(), 256U);
  EXPECT_EQ(recording.recorder.Stop().dropped_by_reason["too_deep"], 44U);
}

TEST(Ring, OverflowLosesWholeScopesAndCountsEach) {
  Config config;
  config.ring_bytes = 4096;
  Recording recording(config);
  constexpr std::uint64_t kThreads = 3, kSteps = 10'000;
  std::vector<std::thread> threads(kThreads);
  for (std::size_t t = 0; t < kThreads; ++t) {
    threads[t] = std::thread([t] {
      for (std::uint64_t step = 0; step < kSteps; ++step) {
        Context context;
        context.rank = static_cast<int>(t);
        context.step = static_cast<std::int64_t>(step % 2);
        const ContextScope tags(context);
        const ScopedTimer outer(step % 2 == 0 ? "0" : "1");
        const ScopedTimer inner(step % 2 == 0 ? "0" : "1");
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  RowTotals totals = recording.recorder.Stop();
  const auto rows = recording.sink->Rows("spans");
  totals.recorded -= recording.sink->Rows("counters").size();  // Those of other tests.
  EXPECT_EQ(totals.recorded, kThreads * kSteps * 2);
  EXPECT_GT(totals.dropped, 0U);
  EXPECT_EQ(rows.size() + totals.dropped_by_reason["ring_full"], totals.recorded);
  for (const auto& row : rows) {
    ASSERT_EQ(row.Text("status"), "ok");
    ASSERT_EQ(row.Text("name"), std::to_string(*row.Int("step")));  // Never a stale context.
  }
}

TEST(Ring, CarriesRowsOfAnyLengthAcrossItsEdge) {
  Config config;
  config.ring_bytes = 4096;
  Recording recording(config);
  for (std::size_t size = 1; size <= 200; ++size) {
    const std::string text(size * 7, static_cast<char>('a' + size % 26));
    internal::NicRow row;
    row.interface = text;
    ASSERT_TRUE(test::Eventually([] { return internal::CanPublish(1600); }));
    ASSERT_TRUE(internal::Publish(row));
  }
  const auto rows = recording.Rows("nic");
  ASSERT_EQ(rows.size(), 200U);
  for (std::size_t size = 1; size <= 200; ++size) {
    ASSERT_EQ(rows[size - 1].Text("interface"),
              std::string(size * 7, static_cast<char>('a' + size % 26)));
  }
}

TEST(Ring, SurvivesRecordersComingAndGoingUnderLoad) {
  std::atomic<bool> stop{false};
  std::thread worker([&] {
    const Communicator comm("churn", 1, 0, 1);
    while (!stop) {
      RANKSCOPE_SCOPE("work");
      const Operation operation("work", OpId(1));
      const CollectiveTimer call(comm, CollectiveKind::kBarrier, 0);
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < 20; ++round) {
    Recording recording;
    EXPECT_TRUE(test::Eventually([] { return TakeSnapshot().rows.value->recorded > 10; }));
    const RowTotals totals = recording.recorder.Stop();
    std::size_t rows = 0;
    for (const char* table : {"spans", "operations", "collectives", "counters"}) {
      rows += recording.sink->Rows(table).size();
    }
    EXPECT_EQ(rows + totals.dropped, totals.recorded);
  }
  stop = true;
  worker.join();
}

TEST(Name, IsCopiedCutAndMadeValid) {
  EXPECT_EQ(Name(std::string("same")), Name("same"));
  EXPECT_TRUE(Name(static_cast<const char*>(nullptr)).empty());
  std::string wide = "x";
  while (wide.size() < 2000) wide += "語";
  const std::string_view cut = Name(wide).text();
  EXPECT_LE(cut.size(), 1024U);
  EXPECT_EQ(cut.substr(cut.size() - 6), "語…");

  Recording recording;
  const std::string odd("a,\"b\"\n\0\x1b[2J", 11);
  for (const std::string& name : {odd, std::string("bad\xff")}) ScopedTimer{name};
  const auto rows = recording.Rows("spans");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].Text("name"), odd);
  EXPECT_EQ(rows[1].Text("name"), "bad\uFFFD");
}

}  // namespace
}  // namespace rankscope
