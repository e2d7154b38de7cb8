// The shipper against sinks that users might write: ones that acknowledge, throw and block.

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <stdexcept>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"
#include "ship/pacer.h"

namespace rankscope {
namespace {

/// Notes the numbers written, with 0 for the first heartbeat of a connection.
class AcknowledgingSink : public MetricsSink {
 public:
  bool Write(const Message& message) override {
    const std::lock_guard lock(mutex_);
    if (message.seq != 0 || std::exchange(fresh_, false)) written_.push_back(message.seq);
    return true;
  }
  SinkState Poll() override {
    const std::lock_guard lock(mutex_);
    fresh_ |= std::exchange(polled_connection_, state_.connection) != state_.connection;
    return state_;
  }
  void Set(std::uint64_t connection, std::uint64_t acknowledged, std::size_t window_bytes) {
    const std::lock_guard lock(mutex_);
    state_.connection = connection;
    state_.acknowledged = acknowledged;
    state_.window_bytes = window_bytes;
  }
  bool Sees(const std::vector<std::uint64_t>& expected) {
    return test::Eventually([&] {
      const std::lock_guard lock(mutex_);
      return written_ == expected;
    });
  }

 private:
  std::mutex mutex_;
  SinkState state_;
  std::uint64_t polled_connection_ = 0;
  bool fresh_ = false;
  std::vector<std::uint64_t> written_;
};

TEST(Delivery, KeepsToTheWindowAndResendsOnlyOnANewConnection) {
  const auto sink = std::make_shared<AcknowledgingSink>();
  sink->Set(1, 0, 1);
  Config config;
  config.sink = sink;
  config.exit_timeout = std::chrono::milliseconds(0);
  Recorder recorder(config);
  // Counters that other tests have left go out with the first batch.
  for (int batch = 0; batch < 3; ++batch) {
    { RANKSCOPE_SCOPE("row"); }
    EXPECT_FALSE(recorder.Flush(std::chrono::milliseconds(0)));
  }
  ASSERT_TRUE(sink->Sees({0, 1}));
  sink->Set(1, 1, 1 << 20);
  ASSERT_TRUE(sink->Sees({0, 1, 2, 3}));
  sink->Set(2, 1, 1 << 20);
  ASSERT_TRUE(sink->Sees({0, 1, 2, 3, 0, 2, 3}));
  EXPECT_EQ(TakeSnapshot().rows.value->unconfirmed, 2U);
  sink->Set(2, 3, 1 << 20);
  EXPECT_TRUE(recorder.Flush(test::kPatience));
  EXPECT_EQ(recorder.Stop().unconfirmed, 0U);
}

TEST(Pacer, BacksOffWhenQuietAndStaysCloseAfterABurst) {
  using internal::kSecondNs;
  using internal::Pacer;
  Pacer pacer(0);
  std::int64_t now_ns = 0;
  const auto run = [&](std::int64_t until_ns, double rings_a_second) {
    std::int64_t pause_ns = 0;
    for (; now_ns < until_ns; now_ns += pause_ns) {
      pause_ns = pacer.PauseNs(now_ns, rings_a_second * static_cast<double>(pause_ns) / 1e9);
    }
    return pause_ns;
  };
  EXPECT_EQ(run(2 * kSecondNs, 0), Pacer::kLongestNs);
  EXPECT_NEAR(static_cast<double>(run(4 * kSecondNs, 2)), 1e9 / 32, 1e3);
  EXPECT_EQ(pacer.PauseNs(now_ns, 0.5), 0);
  EXPECT_EQ(run(60 * kSecondNs, 0), Pacer::kWaryNs);
  EXPECT_EQ(run(70 * kSecondNs, 0), Pacer::kLongestNs);
}

struct MoodySink : MemorySink {
  bool Write(const Message& message) override {
    if (throws) {
      ++thrown;
      throw 42;
    }
    blocked = blocks.load();
    while (blocks) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return MemorySink::Write(message);
  }
  void Close(std::chrono::milliseconds) override { closed = true; }

  std::atomic<bool> throws{false}, blocks{false}, blocked{false}, closed{false};
  std::atomic<int> thrown{0};
};

TEST(Delivery, AThrowingSinkCostsOnlyWhatTheBufferCannotHold) {
  const auto sink = std::make_shared<MoodySink>();
  Config config;
  config.sink = sink;
  config.buffer_bytes = 64 << 10;
  config.exit_timeout = test::kPatience;
  Recorder recorder(config);
  ASSERT_TRUE(recorder.Flush(test::kPatience));
  sink->throws = true;
  RANKSCOPE_SCOPE("open throughout");
  for (int i = 0; i < 5000; ++i) ScopedTimer("row");
  ASSERT_TRUE(test::Eventually([&] { return sink->thrown > 1; }));
  Snapshot snapshot = TakeSnapshot();
  EXPECT_LE(snapshot.footprint.buffer_bytes, config.buffer_bytes);
  const std::uint64_t dropped = snapshot.rows.value->dropped_by_reason["buffer_full"];
  EXPECT_GT(dropped, 3000U);

  sink->throws = false;
  ASSERT_TRUE(recorder.Flush(test::kPatience));
  EXPECT_EQ(sink->Rows("spans").size(), 5000 - dropped);
  EXPECT_EQ(sink->Rows("pending").size(), 1U);
}

TEST(Delivery, StopLeavesABlockedSinkBehindAndSpools) {
  const auto sink = std::make_shared<MoodySink>();
  sink->blocks = true;
  Config config;
  config.sink = sink;
  config.exit_timeout = std::chrono::milliseconds(200);
  config.spool = testing::TempDir() + "rankscope-" + OpId::Random().ToString();
  Recorder recorder(config);
  ASSERT_TRUE(test::Eventually([&] { return sink->blocked.load(); }));
  for (int i = 0; i < 100; ++i) ScopedTimer("row");
  const RowTotals totals = recorder.Stop();
  EXPECT_GE(totals.unconfirmed, 100U);
  EXPECT_EQ(totals.unconfirmed, totals.recorded);
  EXPECT_GT(std::filesystem::file_size(config.spool + "/" + recorder.source() + ".rankscope"),
            100U * 40);
  std::filesystem::remove_all(config.spool);

  // When the old thread comes back, it leaves the next Recorder's rows alone.
  test::Recording next;
  { RANKSCOPE_SCOPE("next"); }
  sink->blocks = false;
  ASSERT_TRUE(test::Eventually([&] { return sink->closed.load(); }));
  EXPECT_EQ(next.Rows("spans").size(), 1U);
  EXPECT_TRUE(sink->Rows("spans").empty());
}

}  // namespace
}  // namespace rankscope
