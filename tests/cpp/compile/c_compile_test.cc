#include <gtest/gtest.h>

#include <thread>

#include "cpp/compile/fake_clock.h"
#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"
#include "rankscope/c.h"
#include "rankscope/name.h"

namespace rankscope::test {
namespace {

class CCompileTest : public FakeClockTest {
 protected:
  rankscope_pass Begin(Name name, std::int32_t kind = RANKSCOPE_PASS,
                       const rankscope_pass* parent = nullptr) {
    return rankscope_pass_begin(compile_, name.id(), kind, 0, parent);
  }

  Lines Passes() {
    Lines lines;
    for (const auto& row : recording_.Rows("passes")) {
      lines.push_back(*row.Text("path") + " " + *row.Text("kind") + " " + *row.Text("status"));
    }
    return lines;
  }

  void SetUp() override {
    FakeClockTest::SetUp();
    compile_ = rankscope_compile_begin(Name("frame").id());
  }

  Recording recording_;
  rankscope_compile* compile_ = nullptr;
};

TEST_F(CCompileTest, ACompileBecomesRows) {
  const rankscope_pass backend = Begin("backend", RANKSCOPE_STAGE);
  const rankscope_pass fuse = Begin("fuse");
  Spend(7);
  EXPECT_EQ(recording_.Rows("pending").size(), 3U);
  rankscope_pass_end(compile_, fuse, RANKSCOPE_OK);
  rankscope_pass_set_ir(compile_, fuse, 12, RANKSCOPE_NONE);
  std::thread([&] {
    rankscope_pass_end(compile_, Begin("shard", RANKSCOPE_PASS, &backend), RANKSCOPE_CANCELLED);
  }).join();
  const rankscope_pass top = {};
  rankscope_pass_end(compile_, Begin("guards", RANKSCOPE_ANALYSIS, &top), RANKSCOPE_OK);
  rankscope_pass_end(compile_, backend, RANKSCOPE_OK);
  rankscope_compile_set_name(compile_, Name("forward").id());
  rankscope_compile_set_reason(compile_, "x.size(0) == 8");
  rankscope_compile_set_plan_hash(compile_, 0xabc);
  rankscope_compile_end(compile_, RANKSCOPE_OK);

  EXPECT_EQ(Passes(), (Lines{"backend stage ok", "backend/fuse pass ok",
                             "backend/shard pass cancelled", "guards analysis ok"}));
  const auto pass = recording_.Rows("passes").at(1);
  EXPECT_EQ(pass.Int("duration_ns"), 7);
  EXPECT_EQ(pass.Int("ir_before"), 12);
  EXPECT_EQ(pass.Int("ir_after"), std::nullopt);
  const auto row = recording_.Rows("compiles").at(0);
  EXPECT_EQ(row.Text("name"), "forward");
  EXPECT_EQ(row.Text("reason"), "x.size(0) == 8");
  EXPECT_EQ(row.Text("plan_hash"), "0000000000000abc");
  EXPECT_EQ(row.Text("status"), "ok");
  EXPECT_TRUE(recording_.Rows("pending").empty());
}

TEST_F(CCompileTest, AParticipantHasARankOrALabelOrBoth) {
  rankscope_compile_set_instructions(compile_, 0, nullptr, 1);
  rankscope_compile_set_instructions(compile_, 1, "n1/gpu0", 99);
  rankscope_compile_set_instructions(compile_, 1, "n1/gpu0", 2);
  rankscope_compile_set_instructions(compile_, 1, "n1/gpu1", 4);
  rankscope_compile_set_instructions(compile_, RANKSCOPE_NONE, "storage", 8);
  rankscope_compile_end(compile_, RANKSCOPE_OK);

  Lines lines;
  for (const auto& row : recording_.Rows("participants")) {
    const auto rank = row.Int("participant");
    lines.push_back((rank ? std::to_string(*rank) : "-") + " " + row.Text("label").value_or("-") +
                    " " + std::to_string(*row.Int("instructions")));
  }
  EXPECT_EQ(lines, (Lines{"- storage 8", "0 - 1", "1 n1/gpu0 2", "1 n1/gpu1 4"}));
  EXPECT_EQ(recording_.Rows("compiles").at(0).Int("participants"), 4);
  EXPECT_EQ(recording_.Rows("compiles").at(0).Int("instructions"), 15);
}

TEST_F(CCompileTest, BadArgumentsDoNoHarm) {
  const rankscope_pass odd = Begin("odd", 99);
  rankscope_pass_end(compile_, odd, -7);
  rankscope_pass_end(compile_, odd, RANKSCOPE_OK);
  const rankscope_pass foreign = {1234, 5678};
  rankscope_pass_end(compile_, Begin("orphan", RANKSCOPE_PASS, &foreign), RANKSCOPE_OK);
  rankscope_pass_end(compile_, foreign, RANKSCOPE_OK);
  rankscope_pass_set_ir(compile_, foreign, 1, 2);
  Begin("left_open");
  rankscope_compile_set_reason(compile_, nullptr);
  rankscope_compile_end(compile_, 99);

  rankscope_pass_end(nullptr, rankscope_pass_begin(nullptr, 0, 0, 0, nullptr), RANKSCOPE_OK);
  rankscope_pass_set_ir(nullptr, odd, 1, 2);
  rankscope_compile_set_name(nullptr, 0);
  rankscope_compile_set_reason(nullptr, "none");
  rankscope_compile_set_instructions(nullptr, 0, "none", 1);
  rankscope_compile_set_plan_hash(nullptr, 1);
  rankscope_compile_end(nullptr, RANKSCOPE_OK);

  EXPECT_EQ(Passes(), (Lines{"odd pass failed", "left_open pass unfinished"}));
  ASSERT_EQ(recording_.Rows("compiles").size(), 1U);
  EXPECT_EQ(recording_.Rows("compiles")[0].Text("status"), "failed");
  EXPECT_EQ(recording_.Rows("compiles")[0].Text("reason"), std::nullopt);
}

}  // namespace
}  // namespace rankscope::test
