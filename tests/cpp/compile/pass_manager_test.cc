#include "rankscope/pass_manager.h"

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <thread>

#include "cpp/compile/fake_clock.h"
#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"
#include "rankscope/context.h"
#include "rankscope/planner.h"

namespace rankscope::test {
namespace {

using Ir = std::string;

struct Append {
  std::string name() const { return "append_" + text; }
  void Run(Ir& ir) const { ir += text; }
  std::string text;
};

void Double(Ir& ir) { ir += ir; }

class PassManagerTest : public FakeClockTest {
 protected:
  static auto Taking(std::int64_t ns) {
    return [ns](Ir& ir) {
      Spend(ns);
      ir += '.';
    };
  }

  static Planner<int, Ir, Ir> MakePlanner(PassManager<Ir> passes) {
    passes.SetIrSize([](const Ir& ir) { return ir.size(); });
    const auto lower = [](int size) {
      Spend(3);
      return Ir(size, 'x');
    };
    const auto emit = [](const Ir& ir) {
      Spend(4);
      return ir + "!";
    };
    return {lower, std::move(passes), emit};
  }
};

TEST_F(PassManagerTest, TakesEveryFormOfPass) {
  Append borrowed{"c"};
  PassManager<Ir> passes;
  passes.Add(Append{"a"})
      .Add(std::make_unique<Append>(Append{"b"}))
      .Add(&borrowed)
      .Add("renamed", Append{"d"})
      .Add("function", Double)
      .Add("move_only", [text = std::make_unique<Ir>("e")](Ir& ir) { ir += *text; })
      .Add("timer", [](Ir&, PassTimer& timer) { const auto part = timer.Pass("part"); });
  Ir timed;
  EXPECT_EQ(Outline(passes.RunTimed(timed)),
            (Lines{"append_a", "append_b", "append_c", "renamed", "function", "move_only", "timer",
                   "timer/part"}));
  EXPECT_EQ(timed, "abcdabcde");

  Recording recording;
  Ir untimed;
  EXPECT_TRUE(passes.Run(untimed));
  EXPECT_EQ(untimed, timed);
  EXPECT_TRUE(recording.Rows("passes").empty());
}

TEST_F(PassManagerTest, NestsAndKeepsARepeatedPassApart) {
  PassManager<Ir> clean("clean");
  clean.Add("cse", Taking(1)).Add("dce", Taking(2)).Add("cse", Taking(4));
  PassManager<Ir> passes;
  passes.Add(clean).Add("route", Taking(100)).Add("again", clean);
  Ir ir;
  const auto timings = passes.RunTimed(ir);
  EXPECT_EQ(Outline(timings), (Lines{"clean", "clean/cse", "clean/dce", "clean/cse", "route",
                                     "again", "again/cse", "again/dce", "again/cse"}));
  EXPECT_EQ(timings[0].kind, PassKind::kPipeline);
  EXPECT_EQ(timings[0].duration_ns, 7);
  EXPECT_EQ(timings[0].self_ns, 0);
  EXPECT_EQ(timings[3].duration_ns, 4);
  EXPECT_EQ(timings[8].parent, 5U);
}

TEST_F(PassManagerTest, HooksRunOutsideThePassesAndAreInherited) {
  PassManager<Ir> inherits;
  inherits.Add("inner", Taking(1));
  PassManager<Ir> own = inherits;
  own.SetIrSize([](const Ir& ir) { return 100 * ir.size(); });
  PassManager<Ir> passes;
  passes.Add("first", Taking(1)).Add("inherits", inherits).Add("own", own);
  passes.SetIrSize([](const Ir& ir) {
    Spend(1000);
    return ir.size();
  });
  passes.SetIrHash([](const Ir& ir) { return 0xa0 + ir.size(); });
  Ir ir = "x";
  Lines changes;
  for (const PassTiming& pass : passes.RunTimed(ir)) {
    changes.push_back(std::to_string(*pass.ir_before) + ">" + std::to_string(*pass.ir_after) + " " +
                      std::to_string(*pass.ir_hash - 0xa0));
    EXPECT_TRUE(pass.kind != PassKind::kPass || pass.duration_ns == 1) << pass.path;
  }
  EXPECT_EQ(changes, (Lines{"1>2 2", "2>3 3", "2>3 3", "3>4 4", "300>400 4"}));
}

TEST_F(PassManagerTest, AFailureStopsEveryPipelineAroundIt) {
  PassManager<Ir> inner("inner");
  inner.Add("verify", [](Ir&) { return false; }).Add("never", Double);
  PassManager<Ir> passes;
  passes.Add("fine", [](Ir&) { return true; }).Add(inner).Add("never", Double);
  passes.SetIrSize([](const Ir& ir) { return ir.size(); });
  Ir ir = "x";
  const auto timings = passes.RunTimed(ir);
  EXPECT_EQ(Outline(timings), (Lines{"fine", "inner failed", "inner/verify failed"}));
  EXPECT_EQ(timings[2].ir_after, std::nullopt);
  EXPECT_FALSE(passes.Run(ir));
  EXPECT_EQ(ir, "x");
}

TEST_F(PassManagerTest, RunsInsideAnotherCompile) {
  PassManager<Ir> passes;
  passes.Add("cse", Taking(1));
  CompileTimer compile("mine");
  for (Ir& function : Lines(3)) passes.Run(function, compile);
  Ir whole;
  passes.Run(whole, compile);
  EXPECT_EQ(Outline(compile.Finish().passes), (Lines{"cse x3", "cse"}));
}

TEST_F(PassManagerTest, ThreadsRunOneManagerAtOnce) {
  Recording recording;
  PassManager<Ir> passes;
  passes.Add("double", Double);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (Ir& ir : Lines(50)) passes.RunTimed(ir);
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::map<std::int64_t, int> rows_by_compile;
  for (const auto& row : recording.Rows("passes")) ++rows_by_compile[*row.Int("compile")];
  EXPECT_EQ(rows_by_compile.size(), 200U);
}

TEST_F(PassManagerTest, ANestedPassSharesItsTimerWithThreads) {
  PassManager<Ir> inner("inner");
  inner.Add("parallel", [](Ir&, PassTimer& timer) {
    std::vector<std::thread> threads(4);
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        for (int i = 0; i < 20000; ++i) const auto part = timer.Pass("part");
      });
    }
    for (std::thread& thread : threads) thread.join();
  });
  Ir ir;
  EXPECT_EQ(Outline(PassManager<Ir>().Add(inner).RunTimed(ir)),
            (Lines{"inner", "inner/parallel", "inner/parallel/part x80000"}));
}

TEST_F(PassManagerTest, PlannerTimesItsStagesWithNoRecorder) {
  PassManager<Ir> passes;
  passes.Add("route", Taking(10));
  auto planner = MakePlanner(passes);
  planner.SetInstructionCounts([](const Ir&) { return std::vector<std::size_t>{5, 0, 7}; });
  const CompileResult<Ir> result = planner.Compile(2);

  EXPECT_TRUE(result.ok());
  EXPECT_EQ(result.plan, "xx.!");
  const CompileMetrics& metrics = result.metrics;
  EXPECT_EQ(metrics.duration_ns, 17);
  EXPECT_EQ(Outline(metrics.passes), (Lines{"lower", "route", "emit"}));
  EXPECT_EQ(metrics.passes[0].kind, PassKind::kStage);
  EXPECT_EQ(metrics.passes[0].ir_before, std::nullopt);
  EXPECT_EQ(metrics.passes[0].ir_after, 2);
  EXPECT_EQ(metrics.passes[2].ir_before, 3);
  ASSERT_EQ(metrics.participants.size(), 3U);
  EXPECT_EQ(metrics.participants[2].id, 2);
  EXPECT_EQ(metrics.participants[2].instructions, 7);
  EXPECT_EQ(metrics.instructions, 12);
}

TEST_F(PassManagerTest, PlannerPublishesAllThreeTables) {
  Recording recording;
  PassManager<Ir> inner("inner");
  inner.Add("route", Taking(10));
  PassManager<Ir> passes;
  passes.Add(inner).SetIrHash([](const Ir&) { return 0xbeefU; });
  auto planner = MakePlanner(passes);
  planner.SetName("reshard")
      .SetInstructionCounts([](const Ir&) {
        return std::map<int, int>{{4, 40}, {6, 60}};
      })
      .SetPlanHash([](const Ir&) { return 0xfedcba9876543210U; });
  Context context;
  context.op = OpId::Random();
  context.rank = 3;
  const ContextScope tags(context);
  const std::int64_t number = planner.Compile(1).metrics.compile;

  for (const char* table : {"compiles", "passes", "participants"}) {
    for (const auto& row : recording.Rows(table)) {
      EXPECT_EQ(row.Text("op"), context.op.ToString());
      EXPECT_EQ(row.Int("rank"), 3);
      EXPECT_EQ(row.Int("compile"), number);
    }
  }
  const auto compile = recording.Rows("compiles").at(0);
  EXPECT_EQ(compile.Text("name"), "reshard");
  EXPECT_EQ(compile.Int("duration_ns"), 17);
  EXPECT_EQ(compile.Int("participants"), 2);
  EXPECT_EQ(compile.Int("instructions"), 100);
  EXPECT_EQ(compile.Text("plan_hash"), "fedcba9876543210");
  EXPECT_EQ(compile.Text("status"), "ok");

  const auto pass = recording.Rows("passes").at(2);
  EXPECT_EQ(pass.Text("path"), "inner/route");
  EXPECT_EQ(pass.Text("name"), "route");
  EXPECT_EQ(pass.Text("kind"), "pass");
  EXPECT_EQ(pass.Text("ir_hash"), "000000000000beef");
  const std::map<std::string, std::int64_t> expected = {
      {"position", 2},     {"parent", 1},   {"runs", 1},    {"start_ns", kStartNs + 3},
      {"duration_ns", 10}, {"self_ns", 10}, {"max_ns", 10}, {"summed_ns", 10},
      {"ir_before", 1},    {"ir_after", 2}};
  for (const auto& [column, value] : expected) EXPECT_EQ(pass.Int(column), value) << column;

  const auto participant = recording.Rows("participants").at(1);
  EXPECT_EQ(participant.Int("participant"), 6);
  EXPECT_EQ(participant.Int("instructions"), 60);
}

TEST_F(PassManagerTest, AnExceptionGoesOnAndItsRowsSayThrew) {
  Recording recording;
  PassManager<Ir> inner("inner");
  inner.Add("route", [](Ir&) { throw std::domain_error("no path"); });
  PassManager<Ir> passes;
  passes.Add(inner).Add("never", Double);
  EXPECT_THROW(MakePlanner(passes).Compile(1), std::domain_error);

  Lines rows;
  for (const auto& row : recording.Rows("passes")) {
    rows.push_back(*row.Text("path") + " " + *row.Text("status"));
  }
  EXPECT_EQ(rows, (Lines{"lower ok", "inner threw", "inner/route threw"}));
  EXPECT_EQ(recording.Rows("compiles").at(0).Text("status"), "threw");
  EXPECT_TRUE(recording.Rows("pending").empty());
}

TEST_F(PassManagerTest, PlannerEmitsNothingAfterAFailure) {
  PassManager<Ir> passes;
  passes.Add("verify", [](Ir&, PassTimer& timer) { timer.Fail(); });
  const auto result = MakePlanner(passes).Compile(1);
  EXPECT_FALSE(result.ok());
  EXPECT_EQ(result.plan, "");
  EXPECT_EQ(Outline(result.metrics.passes), (Lines{"lower", "verify failed"}));

  struct NoDefault {
    explicit NoDefault(Ir& /*ir*/) {}
  };
  const Planner<Ir, Ir, NoDefault> strict([](const Ir& ir) { return ir; }, passes,
                                          [](Ir& ir) { return NoDefault(ir); });
  try {
    strict.Compile("x");
    ADD_FAILURE() << "it returned a plan";
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "compile \"plan\" failed in the pass verify");
  }
}

TEST_F(PassManagerTest, TheIrAndThePlanNeedNotBeCopyable) {
  using Box = std::unique_ptr<int>;
  PassManager<Box> passes;
  passes.Add("increment", [](Box& box) { ++*box; });
  const Planner<int, Box, Box> planner([](int value) { return std::make_unique<int>(value); },
                                       std::move(passes), [](Box box) { return box; });
  EXPECT_EQ(*planner.Compile(1).plan, 2);
}

}  // namespace
}  // namespace rankscope::test
