// Planners as their authors write them, with no thought of this library.

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>

#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"
#include "rankscope/planner.h"

namespace rankscope::test {
namespace {

/// It can only be moved, and has no default constructor.
class Program {
 public:
  explicit Program(std::string text) : text_(std::make_unique<std::string>(std::move(text))) {}
  std::string& text() const { return *text_; }

 private:
  std::unique_ptr<std::string> text_;
};

struct Hints {
  explicit Hints(std::string text) : suffix(std::move(text)) {}
  Hints(const Hints&) = delete;
  std::string suffix;
  int devices_per_node = 2;
};

struct Device {
  std::string node;
  int index;
  bool operator<(const Device& other) const {
    return std::tie(node, index) < std::tie(other.node, other.index);
  }
};

class Pass {
 public:
  virtual ~Pass() = default;
  virtual std::string Name() const = 0;
  [[nodiscard]] virtual Program Run(Program program, const Hints& hints) = 0;
};

class Suffix : public Pass {
  std::string Name() const override { return "suffix"; }
  Program Run(Program program, const Hints& hints) override {
    return Program(program.text() + hints.suffix);
  }
};

std::unique_ptr<Pass> MakePass() { return std::make_unique<Suffix>(); }

using Plan = std::map<Device, int>;

struct Backend {
  Plan Run(const Program& program) const {
    return {{{"a", 0}, 1}, {{"a", 1}, 2}, {{"b", 0}, static_cast<int>(program.text().size())}};
  }
};

Lines Participants(Recording& recording) {
  Lines lines;
  for (const auto& row : recording.Rows("participants")) {
    const auto rank = row.Int("participant");
    lines.push_back((rank ? std::to_string(*rank) : "-") + " " + row.Text("label").value_or("-") +
                    " " + std::to_string(*row.Int("instructions")));
  }
  return lines;
}

TEST(PlannerShapes, PassesTakeTheIrInEveryWayAndTheExtrasThatTheyWant) {
  PassManager<Program> plain("plain");
  plain.Add("value", [](Program ir) { return Program(ir.text() + "v"); });
  PassManager<Program, const Hints&, int&> passes;
  passes.Add(MakePass())
      .Add(plain)
      .Add("functional", [](const Program& ir) { return Program(ir.text() + "f"); })
      .Add("generic", [](auto ir) { return ir; })
      .Add("in_place", [](auto& ir, const Hints& hints) { ir.text() += hints.suffix; })
      .Add("all", [](Program&& ir, const Hints&, int& calls, PassTimer& timer) {
        const auto part = timer.Pass("part");
        ++calls;
        return std::move(ir);
      });
  passes.SetIrSize([](const Program& ir) { return ir.text().size(); });

  const Hints hints("+");
  int calls = 0;
  Program ir("x");
  const auto timings = passes.RunTimed(ir, hints, calls);
  EXPECT_EQ(Outline(timings), (Lines{"suffix", "plain", "plain/value", "functional", "generic",
                                     "in_place", "all", "all/part"}));
  EXPECT_EQ(timings[2].ir_before, 2);
  EXPECT_EQ(timings[2].ir_after, 3);
  EXPECT_EQ(ir.text(), "x+vf+");

  CompileTimer compile("mine");
  EXPECT_TRUE(passes.Run(ir, compile, hints, calls));
  EXPECT_TRUE(passes.Run(ir, hints, calls));
  EXPECT_EQ(compile.Finish().passes.size(), timings.size());
  EXPECT_EQ(calls, 3);
}

TEST(PlannerShapes, AnIrThatCouldBeCopiedIsMoved) {
  using Ints = std::vector<int>;
  Ints ir(100);
  const int* data = ir.data();
  PassManager<Ints>().Add("value", [](Ints own) { return own; }).Run(ir);
  EXPECT_EQ(ir.data(), data);
}

TEST(PlannerShapes, APassThatTookTheIrCanFailOrThrow) {
  PassManager<Program, bool> passes;
  passes.Add("verify", [](Program ir, bool raise, PassTimer& timer) {
    if (raise) throw std::domain_error("no route");
    timer.Fail();
    return ir;
  });
  passes.SetIrSize([](const Program& ir) { return ir.text().size(); });
  Program ir("x");
  EXPECT_EQ(Outline(passes.RunTimed(ir, false)), Lines{"verify failed"});
  EXPECT_EQ(ir.text(), "x");
  EXPECT_THROW(passes.RunTimed(ir, true), std::domain_error);  // And no hook reads the husk.
}

TEST(PlannerShapes, CompileHandsItsArgumentsToEveryPart) {
  PassManager<Program, const Hints&> passes;
  passes.Add(MakePass());
  const auto lower = [](const std::string& spec, const Hints& hints, Lines& log) {
    log.push_back("lower " + hints.suffix);
    return Program(spec);
  };
  const auto emit = [](Program ir, const Hints& hints, Lines& log, int id) {
    log.push_back("emit " + std::to_string(id));
    return ir.text() + hints.suffix;
  };
  const Planner<std::string, Program, std::string, const Hints&, Lines&, int> planner(lower, passes,
                                                                                      emit);
  Lines log;
  const auto [plan, metrics] = planner.Compile("x", Hints("+"), log, 7);
  EXPECT_EQ(plan, "x++");
  EXPECT_EQ(log, (Lines{"lower +", "emit 7"}));
  EXPECT_EQ(Outline(metrics.passes), (Lines{"lower", "suffix", "emit"}));
}

TEST(PlannerShapes, ParticipantsNeedNotBeIntegers) {
  Planner<std::string, Program, Plan, Hints> planner(
      [](const std::string& spec) { return Program(spec); }, {}, std::make_unique<Backend>());
  const auto counts = [](const Plan& plan) -> const Plan& { return plan; };
  const auto label = [](const Device& d) { return d.node + "/gpu" + std::to_string(d.index); };
  const auto compile = [&] {
    Recording recording;
    EXPECT_EQ(planner.Compile("xxxx", Hints("")).metrics.instructions, 7);
    return Participants(recording);
  };

  planner.SetInstructionCounts(counts, label);
  EXPECT_EQ(compile(), (Lines{"- a/gpu0 1", "- a/gpu1 2", "- b/gpu0 4"}));

  planner.SetInstructionCounts(counts, label, [](const Device& d, const Hints& hints) {
    return (d.node == "a" ? 0 : hints.devices_per_node) + d.index;
  });
  EXPECT_EQ(compile(), (Lines{"0 a/gpu0 1", "1 a/gpu1 2", "2 b/gpu0 4"}));

  planner.SetInstructionCounts([](const Plan&) {
    return std::map<std::string, int>{{"reader", 3}, {"writer", 4}};
  });
  EXPECT_EQ(compile(), (Lines{"- reader 3", "- writer 4"}));

  planner.SetInstructionCounts(
      [](const Plan&) {
        return std::vector{3, 4};
      },
      [](std::int64_t rank) { return rank == 0 ? "root" : "leaf"; });
  EXPECT_EQ(compile(), (Lines{"0 root 3", "1 leaf 4"}));
}

}  // namespace
}  // namespace rankscope::test
