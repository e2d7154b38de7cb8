#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>
#include <vector>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"

namespace rankscope {
namespace {

TEST(Counters, CountFromManyThreadsWithNoRecorder) {
  std::vector<std::thread> threads(20);
  for (std::thread& thread : threads) {
    thread = std::thread([] {
      const Counter copied("copied");
      for (int i = 0; i < 1000; ++i) copied.Add(2);
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(TakeSnapshot().counter("copied").value, 40'000U);
}

TEST(Snapshot, SaysWhyAValueIsUnavailable) {
  const Gauge queue("queue");
  const Snapshot snapshot = TakeSnapshot();
  EXPECT_FALSE(snapshot.counter("queue").available());
  EXPECT_EQ(snapshot.counter("queue").reason, "no counter named \"queue\" was registered");
  EXPECT_EQ(snapshot.gauge("queue").reason, "gauge \"queue\" was never set");
  EXPECT_FALSE(snapshot.wait("queue").available());
  EXPECT_EQ(snapshot.rows.reason, "no Recorder is shipping rows");
  queue.Set(0);
  EXPECT_EQ(TakeSnapshot().gauge("queue").value, 0.0);
}

TEST(Snapshot, StatesTheFootprintInOneLine) {
  const test::Recording recording;
  { RANKSCOPE_SCOPE("one ring"); }
  const Footprint footprint = TakeSnapshot().footprint;
  EXPECT_GE(footprint.ring_bytes, Config().ring_bytes);
  EXPECT_NE(footprint.ToString().find("of 16.00 buffered"), std::string::npos);
  EXPECT_EQ(footprint.ToString().find('\n'), std::string::npos);
}

TEST(Wait, CountsFailuresAndLetsExceptionsGoOn) {
  const WaitCounter staging("staging");
  {
    const auto wait = staging.Measure();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  staging.Measure().Fail();
  const auto throws = [&] {
    const auto wait = staging.Measure();
    throw std::runtime_error("no");
  };
  EXPECT_THROW(throws(), std::runtime_error);
  const WaitTotals totals = *TakeSnapshot().wait("staging").value;
  EXPECT_EQ(totals.calls, 3U);
  EXPECT_EQ(totals.errors, 2U);
  EXPECT_GE(totals.max_ns, 2'000'000U);
  EXPECT_GE(totals.total_ns, totals.max_ns);
}

TEST(Wait, ShowsWhileItLastsAndIsNoSpan) {
  test::Recording recording;
  {
    const auto wait = WaitCounter("lock").Measure();
    const auto pending = recording.Rows("pending");
    ASSERT_EQ(pending.size(), 1U);
    EXPECT_EQ(pending[0].Text("what"), "wait");
  }
  EXPECT_TRUE(recording.Rows("spans").empty());
}

TEST(Counters, AreWrittenOnlyWhenChanged) {
  const Counter steps("steps");
  steps.Add(5);
  test::Recording recording;
  recording.recorder.Flush(test::kPatience);
  recording.recorder.Flush(test::kPatience);
  steps.Add();
  std::vector<double> values;
  for (const auto& row : recording.Rows("counters")) {
    if (row.Text("name") == "steps") values.push_back(*row.Real("value"));
  }
  EXPECT_EQ(values, (std::vector<double>{5, 6}));
}

}  // namespace
}  // namespace rankscope
