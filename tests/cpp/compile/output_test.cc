#include <gtest/gtest.h>

#include <sstream>

#include "cpp/compile/fake_clock.h"
#include "rankscope/compile_timer.h"

namespace rankscope::test {
namespace {

class CompileOutputTest : public FakeClockTest {
 protected:
  static CompileMetrics Sample() {
    constexpr std::int64_t kMs = 1'000'000;
    CompileTimer compile("mine");
    Spend(kMs);
    {
      const auto outer = compile.Pass("cse");
      outer.RecordIr({12, 7, {}});
      Spend(2 * kMs);
      auto inner = compile.Pass("fuse");
      inner.Fail();
      Spend(4 * kMs);
    }
    {
      const auto again = compile.Pass("cse");
      Spend(3 * kMs);
    }
    compile.SetInstructions(0, 3);
    compile.SetInstructions(1, 5);
    return compile.Finish();
  }
};

TEST_F(CompileOutputTest, TheTreeIsInPipelineOrder) {
  std::ostringstream out;
  out << Sample();
  EXPECT_EQ(out.str(),
            "mine: ok, 10.000 ms\n"
            "wall ms  self ms  self %  runs  IR before  IR after  status  pass\n"
            "  6.000    2.000    20.0     1         12         7          cse\n"
            "  4.000    4.000    40.0     1                       failed    fuse\n"
            "  3.000    3.000    30.0     1                               cse\n"
            "           1.000    10.0                                     (unaccounted)\n"
            " 10.000                                                      (total)\n"
            "participants: 2, instructions: 8 (3 to 5 each)\n");
}

TEST_F(CompileOutputTest, TheFlatTableMergesByName) {
  EXPECT_EQ(Sample().ToFlatTable(),
            "mine: ok, 10.000 ms\n"
            "self ms  self %  runs  longest ms  pass\n"
            "  5.000    50.0     2       6.000  cse\n"
            "  4.000    40.0     1       4.000  fuse\n"
            "  1.000    10.0                    (unaccounted)\n"
            "participants: 2, instructions: 8 (3 to 5 each)\n");
}

TEST_F(CompileOutputTest, JsonHasNullForWhatIsUnknown) {
  CompileMetrics metrics = Sample();
  metrics.compile = 1;
  metrics.passes.resize(1);
  EXPECT_EQ(metrics.ToJson(),
            R"({"compile":1,"dropped_runs":0,"duration_ns":10000000,"instructions":8,)"
            R"("name":"mine","op":null,"participants":[{"instructions":3,"participant":0},)"
            R"({"instructions":5,"participant":1}],"passes":[{"depth":0,"duration_ns":6000000,)"
            R"("ir_after":7,"ir_before":12,"ir_hash":null,"kind":"pass","max_ns":6000000,)"
            R"("name":"cse","parent":null,"path":"cse","position":0,"runs":1,"self_ns":2000000,)"
            R"("start_ns":1001000,"status":"ok","summed_ns":6000000}],"plan_hash":null,)"
            R"("start_ns":1000,"status":"ok","unaccounted_ns":1000000,"version":1})");
}

TEST_F(CompileOutputTest, NamesStayText) {
  CompileTimer compile("{}\n");
  { const auto pass = compile.Pass("\"a\\\x1b[2J\xc2\x9b\xc3\xa9"); }
  CompileMetrics metrics = compile.Finish();
  EXPECT_EQ(metrics.ToTable().rfind("{}\\x0a: ok", 0), 0U);
  EXPECT_NE(metrics.ToFlatTable().find("\"a\\\\x1b[2J\\x9b\xc3\xa9\n"), std::string::npos);
  EXPECT_NE(metrics.ToJson().find(R"("\"a\\\u001b[2J)"), std::string::npos);
  metrics.name = "\xff";
  EXPECT_NE(metrics.ToJson().find("\"name\":\"\xef\xbf\xbd\""), std::string::npos);
}

TEST_F(CompileOutputTest, AListOfPassesPrintsToo) {
  EXPECT_NE(ToTable(Sample().passes).find("\n  9.000  "), std::string::npos);
  EXPECT_EQ(ToTable({}), "wall ms  pass\n  0.000  (total)\n");
  EXPECT_EQ(ToJson({}), R"({"passes":[],"version":1})");
}

}  // namespace
}  // namespace rankscope::test
