#include "rankscope/llvm.h"

#include <gtest/gtest.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/SourceMgr.h>

#include "cpp/compile/outline.h"
#include "cpp/support/recording.h"

namespace rankscope::test {
namespace {

constexpr const char* kModule = R"(
source_filename = "unit.c"

define void @first() {
  ret void
}

define void @dead_loop() mustprogress {
entry:
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %next = add nsw i32 %i, 1
  %more = icmp slt i32 %next, 100
  br i1 %more, label %loop, label %done
done:
  ret void
}
)";

const std::string kAdaptor = "ModuleToFunctionPassAdaptor";
const std::string kFunctions = kAdaptor + "/PassManager<Function>";

class LlvmTest : public testing::Test {
 protected:
  LlvmTest() {
    builder_.registerModuleAnalyses(modules_);
    builder_.registerCGSCCAnalyses(components_);
    builder_.registerFunctionAnalyses(functions_);
    builder_.registerLoopAnalyses(loops_);
    builder_.crossRegisterProxies(loops_, functions_, components_, modules_);
  }

  CompileMetrics Run(const char* pipeline) {
    llvm::ModulePassManager passes;
    llvm::cantFail(builder_.parsePassPipeline(passes, pipeline));
    passes.run(*module_, modules_);
    return timing_.Finish();
  }

  llvm::LLVMContext context_;
  llvm::SMDiagnostic error_;
  std::unique_ptr<llvm::Module> module_ = llvm::parseAssemblyString(kModule, error_, context_);
  llvm::PassInstrumentationCallbacks callbacks_;
  LlvmTiming& timing_ = Instrument(callbacks_);
  llvm::PassBuilder builder_{nullptr, llvm::PipelineTuningOptions(), std::nullopt, &callbacks_};
  llvm::LoopAnalysisManager loops_;
  llvm::FunctionAnalysisManager functions_;
  llvm::CGSCCAnalysisManager components_;
  llvm::ModuleAnalysisManager modules_;
};

TEST_F(LlvmTest, SumsAPlaceOverFunctionsAndKeepsRepeatsApart) {
  const CompileMetrics metrics = Run("globaldce,function(early-cse,dce,early-cse),globaldce");
  EXPECT_EQ(Outline(metrics.passes, false),
            (Lines{"GlobalDCEPass", kAdaptor, kFunctions + " x2", kFunctions + "/EarlyCSEPass x2",
                   kFunctions + "/DCEPass x2", kFunctions + "/EarlyCSEPass x2", "GlobalDCEPass"}));
  EXPECT_EQ(metrics.name, "unit.c");
  EXPECT_EQ(Named(metrics.passes, kAdaptor).kind, PassKind::kPipeline);
  const PassTiming& analysis = Named(metrics.passes, "DominatorTreeAnalysis");
  EXPECT_EQ(analysis.kind, PassKind::kAnalysis);
  EXPECT_EQ(analysis.path, kFunctions + "/EarlyCSEPass/DominatorTreeAnalysis");
}

TEST_F(LlvmTest, ASkippedPassDoesNotShiftTheOthers) {
  int seen = 0;
  callbacks_.registerShouldRunOptionalPassCallback([&](llvm::StringRef pass, const llvm::Any&) {
    return pass != "ADCEPass" && (pass != "DCEPass" || ++seen > 1);
  });
  EXPECT_EQ(Outline(Run("function(dce,adce,early-cse,dce)").passes, false),
            (Lines{kAdaptor, kFunctions + " x2", kFunctions + "/DCEPass",
                   kFunctions + "/EarlyCSEPass x2", kFunctions + "/DCEPass x2"}));
}

TEST_F(LlvmTest, APassThatDeletesItsLoopEnds) {
  Lines invalidated;
  callbacks_.registerAfterPassInvalidatedCallback(
      [&](llvm::StringRef pass, const llvm::PreservedAnalyses&) {
        invalidated.emplace_back(pass);
      });
  const CompileMetrics metrics = Run("function(loop(loop-deletion),dce)");
  ASSERT_FALSE(invalidated.empty());
  EXPECT_EQ(invalidated[0], "LoopDeletionPass");
  EXPECT_EQ(Named(metrics.passes, "LoopDeletionPass").path,
            kFunctions + "/FunctionToLoopPassAdaptor/PassManager<Loop>/LoopDeletionPass");
  EXPECT_EQ(Named(metrics.passes, "DCEPass").path, kFunctions + "/DCEPass");
  for (const PassTiming& pass : metrics.passes) EXPECT_EQ(pass.status, Status::kOk) << pass.path;
}

TEST_F(LlvmTest, AFunctionPipelineAtTheTopIsSummedToo) {
  llvm::FunctionPassManager passes;
  llvm::cantFail(builder_.parsePassPipeline(passes, "dce,adce,dce"));
  for (llvm::Function& function : *module_) passes.run(function, functions_);
  const CompileMetrics metrics = timing_.Finish();
  EXPECT_EQ(Outline(metrics.passes, false), (Lines{"DCEPass x2", "ADCEPass x2", "DCEPass x2"}));
  EXPECT_EQ(metrics.name, "unit.c");
}

TEST_F(LlvmTest, AllOfO3FitsTheDefaultRingAndAddsUp) {
  Recording recording;
  const CompileMetrics metrics = Run("default<O3>");
  EXPECT_GT(metrics.passes.size(), 150U);
  EXPECT_EQ(AccountedNs(metrics), metrics.duration_ns);
  EXPECT_EQ(recording.Rows("passes").size(), metrics.passes.size());
  EXPECT_EQ(recording.recorder.Stop().dropped, 0U);
}

TEST_F(LlvmTest, EachFinishIsOneCompile) {
  EXPECT_EQ(timing_.Finish().status, Status::kUnfinished);
  const CompileMetrics first = Run("globaldce");
  const CompileMetrics second = Run("globaldce");
  EXPECT_EQ(second.compile, first.compile + 1);
  EXPECT_EQ(Outline(second.passes, false), Lines{"GlobalDCEPass"});
}

}  // namespace
}  // namespace rankscope::test
