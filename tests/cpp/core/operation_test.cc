#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>
#include <vector>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"

namespace rankscope {
namespace {

TEST(OpId, ReadsAndWritesItsText) {
  EXPECT_EQ(OpId().ToString(), "");
  EXPECT_EQ(OpId(0).ToString(), "0");
  EXPECT_EQ(OpId::Parse("18446744073709551615"), OpId(UINT64_MAX));
  EXPECT_EQ(OpId::Parse("00112233-4455-6677-8899-AABBCCDDEEFF")->ToString(),
            "00112233-4455-6677-8899-aabbccddeeff");
  const OpId random = OpId::Random();
  EXPECT_NE(random, OpId::Random());
  EXPECT_EQ(random.ToString()[14], '4');
  EXPECT_EQ(OpId::Parse(random.ToString()), random);
  for (const char* bad :
       {"", "-1", "12x", "18446744073709551616", "00112233-4455-6677-8899-aabbccddeefg"}) {
    EXPECT_EQ(OpId::Parse(bad), std::nullopt) << bad;
  }
}

TEST(Operation, FinishesOnAnotherThreadWithItsAttributes) {
  test::Recording recording;
  Operation operation("reshard", OpId(42));
  operation.SetAttribute("tensor", "old");
  operation.SetAttribute("layers", 12);
  operation.SetAttribute("tensor", std::string("w\"te"));
  operation.SetAttribute("fused", true);
  operation.SetAttribute("share", 0.5);
  operation.SetAttribute("big", UINT64_MAX);
  operation.SetBytes(1024);
  const auto pending = recording.Rows("pending");
  ASSERT_EQ(pending.size(), 1U);
  EXPECT_EQ(pending[0].Text("what"), "operation");
  EXPECT_EQ(pending[0].Text("op"), "42");

  std::thread([moved = std::move(operation)]() mutable { moved.Finish(Status::kFailed); }).join();
  const auto rows = recording.Rows("operations");
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(
      rows[0].Text("attributes"),
      R"({"big":18446744073709551615,"fused":true,"layers":12,"share":0.5,"tensor":"w\"te"})");
  EXPECT_EQ(rows[0].Int("bytes"), 1024);
  EXPECT_EQ(rows[0].Text("status"), "failed");
  EXPECT_TRUE(recording.Rows("pending").empty());
}

TEST(Operation, MarksAttributesThatDidNotFit) {
  test::Recording recording;
  const auto throws = [] {
    Operation operation("big", OpId(1));
    operation.SetAttribute("blob", std::string(5000, 'x'));
    operation.SetAttribute("kept", 1);
    throw std::runtime_error("no");
  };
  EXPECT_THROW(throws(), std::runtime_error);
  const auto rows = recording.Rows("operations");
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].Text("attributes"), R"({"_truncated":true,"kept":1})");
  EXPECT_EQ(rows[0].Text("status"), "threw");
  EXPECT_EQ(rows[0].Int("bytes"), std::nullopt);
}

TEST(Operation, NoneVanishesByFinishingDuringTheStop) {
  Config config;
  config.ring_bytes = 8 << 20;
  test::Recording recording(config);
  std::vector<Operation> open;
  open.reserve(16'000);
  for (std::uint64_t id = 0; id < 16'000; ++id) open.emplace_back("racing", OpId(id));
  std::thread finisher([&] {
    while (recording.recorder.active()) std::this_thread::yield();
    while (!open.empty()) open.pop_back();
  });
  const RowTotals totals = recording.recorder.Stop();
  finisher.join();
  EXPECT_EQ(recording.sink->Rows("operations").size() + totals.dropped, 16'000U);
}

TEST(Operation, TooManyOpenAreCountedAndTheRestEndOnce) {
  std::vector<Operation> open;
  open.reserve(16'400);
  {
    test::Recording recording;
    for (std::uint64_t id = 0; id < 16'400; ++id) open.emplace_back("many", OpId(id));
    recording.recorder.Flush(test::kPatience);
    EXPECT_EQ(recording.sink->Notes().count("pending"), 1U);
    EXPECT_EQ(recording.recorder.Stop().dropped_by_reason["too_many_operations"], 16U);
    const auto rows = recording.sink->Rows("operations");
    ASSERT_EQ(rows.size(), 16'384U);
    EXPECT_EQ(rows[0].Text("status"), "unfinished");
  }
  test::Recording next;
  open.clear();
  Operation("again", OpId(1)).Finish();
  EXPECT_EQ(next.Rows("operations").size(), 1U);
}

}  // namespace
}  // namespace rankscope
