#include "rankscope/mlir.h"

#include <gtest/gtest.h>
#include <llvm/Support/ThreadPool.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Dominance.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Support/Timing.h>
#include <mlir/Transforms/Passes.h>

#include <atomic>
#include <functional>

#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"

namespace rankscope::test {
namespace {

constexpr const char* kModule = R"(
func.func @a() { return }
func.func @b() { return }
func.func @c() { return }
func.func @d() { return }
module @inner {
  func.func @e() { return }
  func.func @f() { return }
}
)";

/// A pass that runs `body`, and fails if that returns false.
class Scripted : public mlir::PassWrapper<Scripted, mlir::OperationPass<>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Scripted)
  using Body = std::function<bool(Scripted&)>;
  using Pass::getAnalysis;
  using Pass::getOperation;
  using Pass::runPipeline;

  Scripted(const char* name, Body body) : name_(name), body_(std::move(body)) {}

  llvm::StringRef getName() const override { return name_; }
  void runOnOperation() override {
    if (body_ && !body_(*this)) signalPassFailure();
  }

 private:
  const char* name_;
  Body body_;
};

std::unique_ptr<mlir::Pass> Make(const char* name, Scripted::Body body = {}) {
  return std::make_unique<Scripted>(name, std::move(body));
}

/// Our tree, written as MLIR's own report writes it.
Lines Indented(const std::vector<PassTiming>& passes) {
  Lines lines;
  for (const PassTiming& pass : passes) {
    lines.push_back(std::string(2 * static_cast<std::size_t>(pass.depth), ' ') +
                    (pass.kind == PassKind::kAnalysis ? "(A) " : "") + pass.name);
  }
  return lines;
}

/// Keeps the names in MLIR's own timing report.
class Report : public mlir::OutputStrategy {
 public:
  using Time = const mlir::TimeRecord&;
  explicit Report(Lines& lines) : OutputStrategy(llvm::nulls()), lines_(lines) {}

  void printHeader(Time) override {}
  void printFooter() override {}
  void printTime(Time, Time) override {}
  void printListEntry(llvm::StringRef, Time, Time, bool) override {}
  void printTreeEntryEnd(unsigned, bool) override {}
  void printTreeEntry(unsigned indent, llvm::StringRef name, Time, Time) override {
    lines_.push_back(std::string(indent, ' ') + name.str());
  }

 private:
  Lines& lines_;
};

class MlirTest : public testing::Test {
 protected:
  MlirTest() {
    context_.loadDialect<mlir::func::FuncDialect>();
    module_ = mlir::parseSourceString<mlir::ModuleOp>(kModule, &context_);
  }

  bool Run() { return mlir::succeeded(passes_.run(*module_)); }

  llvm::DefaultThreadPool pool_{llvm::hardware_concurrency(4)};
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  mlir::ScopedDiagnosticHandler quiet_{&context_, [](mlir::Diagnostic&) {}};
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  mlir::PassManager passes_{&context_};
};

TEST_F(MlirTest, TheTreeIsThatOfMlirsOwnReport) {
  passes_.addPass(mlir::createCanonicalizerPass());
  passes_.nest("func.func").addPass(mlir::createCSEPass());
  passes_.nest("builtin.module").nest("func.func").addPass(mlir::createCSEPass());
  passes_.addPass(mlir::createSymbolDCEPass());
  passes_.nest("func.func").addPass(mlir::createCanonicalizerPass());
  passes_.nest("func.func").addPass(mlir::createCanonicalizerPass());
  passes_.addPass(mlir::createCanonicalizerPass());
  passes_.nestAny().addPass(Make("Anywhere"));
  Lines theirs;
  mlir::DefaultTimingManager manager;
  manager.setEnabled(true);
  manager.setOutput(std::make_unique<Report>(theirs));
  mlir::TimingScope scope = manager.getRootScope();
  passes_.enableTiming(scope);
  MlirTiming& timing = Instrument(passes_);
  ASSERT_TRUE(Run());
  scope.stop();
  manager.print();

  EXPECT_EQ(Indented(timing.metrics().passes), theirs);
  EXPECT_EQ(theirs.at(1), "Pipeline Collection : ['builtin.module', 'func.func']");
  EXPECT_EQ(Named(timing.metrics().passes, "DominanceInfo").kind, PassKind::kAnalysis);
  EXPECT_EQ(AccountedNs(timing.metrics()), timing.metrics().duration_ns);
}

TEST_F(MlirTest, FourThreadsShareOneRow) {
  context_.setThreadPool(pool_);
  std::atomic<int> arrived{0};
  std::atomic<int> slept{0};
  passes_.nest("func.func").addPass(Make("Meet", [&](Scripted& pass) {
    pass.getAnalysis<mlir::DominanceInfo>();
    ++arrived;
    const bool met = Eventually([&] { return arrived == 4; });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ++slept;
    return met && Eventually([&] { return slept == 4; });
  }));
  MlirTiming& timing = Instrument(passes_);
  ASSERT_TRUE(Run());

  const CompileMetrics& metrics = timing.metrics();
  EXPECT_EQ(Outline(metrics.passes),
            (Lines{"'func.func' Pipeline x4", "'func.func' Pipeline/Meet x4",
                   "'func.func' Pipeline/Meet/DominanceInfo x4"}));
  // All four were open through at least one sleep.
  EXPECT_GE(metrics.passes[1].summed_ns - metrics.passes[1].duration_ns, 15'000'000);
  for (const PassTiming& pass : metrics.passes) {
    EXPECT_GE(pass.self_ns, 0);
    EXPECT_LE(pass.duration_ns, metrics.duration_ns);
  }
}

TEST_F(MlirTest, ANestedFailureClosesItsPipelinesAndTheNextRunIsClean) {
  context_.setThreadPool(pool_);
  Recording recording;
  std::atomic<bool> healthy{false};
  mlir::OpPassManager& functions = passes_.nest("builtin.module").nest("func.func");
  functions.addPass(Make("Check", [&](Scripted&) { return healthy.load(); }));
  functions.addPass(Make("After"));
  passes_.addPass(Make("Last"));
  MlirTiming& timing = Instrument(passes_, "kernel");

  ASSERT_FALSE(Run());
  // The rows are out before anybody asks for the metrics.
  EXPECT_EQ(recording.Rows("compiles").at(0).Text("status"), "failed");
  EXPECT_EQ(recording.Rows("compiles").at(0).Text("name"), "kernel");
  EXPECT_EQ(recording.Rows("passes").size(), 3U);
  EXPECT_TRUE(recording.Rows("pending").empty());
  for (const PassTiming& pass : timing.metrics().passes) EXPECT_EQ(pass.status, Status::kFailed);

  healthy = true;
  ASSERT_TRUE(Run());
  EXPECT_EQ(recording.Rows("compiles").at(1).Text("status"), "ok");
  const std::string inner = "'builtin.module' Pipeline/'func.func' Pipeline";
  EXPECT_EQ(Outline(timing.metrics().passes),
            (Lines{"'builtin.module' Pipeline", inner + " x2", inner + "/Check x2",
                   inner + "/After x2", "Last"}));
}

TEST_F(MlirTest, APipelineThatAPassRunsLiesInsideIt) {
  passes_.addPass(Make("Driver", [](Scripted& pass) {
    mlir::OpPassManager attempt("builtin.module");
    attempt.addPass(Make("Risky", [](Scripted&) { return false; }));
    return mlir::failed(pass.runPipeline(attempt, pass.getOperation()));
  }));
  passes_.addPass(Make("Last"));
  MlirTiming& timing = Instrument(passes_);
  ASSERT_TRUE(Run());
  EXPECT_EQ(Outline(timing.metrics().passes),
            (Lines{"Driver", "Driver/'builtin.module' Pipeline failed",
                   "Driver/'builtin.module' Pipeline/Risky failed", "Last"}));
  EXPECT_EQ(timing.metrics().status, Status::kOk);
}

TEST_F(MlirTest, APipelineThatMlirRefusesWithoutAHookIsClosed) {
  struct Picky : Scripted {
    Picky() : Scripted("Picky", {}) {}
    bool canScheduleOn(mlir::RegisteredOperationName) const override { return *allowed; }
    std::shared_ptr<bool> allowed = std::make_shared<bool>(true);
  };
  auto picky = std::make_unique<Picky>();
  mlir::OpPassManager& functions = passes_.nest("func.func");
  functions.addPass(Make("Forbid", [allowed = picky->allowed](Scripted&) {
    *allowed = false;
    return true;
  }));
  functions.addPass(std::move(picky));
  MlirTiming& timing = Instrument(passes_);
  ASSERT_FALSE(Run());
  EXPECT_EQ(timing.metrics().status, Status::kFailed);
  EXPECT_EQ(timing.metrics().passes.at(0).status, Status::kFailed);
}

TEST_F(MlirTest, RunCoversWhatHasNoHook) {
  MlirTiming& timing = Instrument(passes_);
  EXPECT_EQ(timing.metrics().status, Status::kUnfinished);
  ASSERT_TRUE(mlir::succeeded(timing.Run(*module_)));
  EXPECT_EQ(timing.metrics().status, Status::kOk);
  EXPECT_TRUE(timing.metrics().passes.empty());

  passes_.addPass(Make("Only"));
  ASSERT_TRUE(mlir::succeeded(timing.Run(*module_)));
  EXPECT_EQ(Outline(timing.metrics().passes), Lines{"Only"});

  mlir::PassManager misplaced(&context_, "func.func");
  MlirTiming& refused = Instrument(misplaced);
  ASSERT_TRUE(mlir::failed(refused.Run(*module_)));
  EXPECT_EQ(refused.metrics().status, Status::kFailed);
}

}  // namespace
}  // namespace rankscope::test
