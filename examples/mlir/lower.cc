// Lowers linalg on buffers to the LLVM dialect, and prints where the time went.
//
//   rankscope run -- build/bin/mlir_lower examples/mlir/mlp.mlir -o mlp.llvm.mlir

#include <llvm/Support/CommandLine.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/ToolOutputFile.h>
#include <mlir/Conversion/AffineToStandard/AffineToStandard.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h>
#include <mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h>
#include <mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Linalg/Passes.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Support/FileUtilities.h>
#include <mlir/Support/Timing.h>
#include <mlir/Transforms/Passes.h>
#include <rankscope/mlir.h>
#include <rankscope/recorder.h>

namespace {

namespace cl = llvm::cl;

cl::opt<std::string> input(cl::Positional, cl::Required, cl::desc("<linalg module>"));
cl::opt<std::string> output("o", cl::desc("Write the lowered module here"), cl::value_desc("file"));
cl::opt<bool> json("json", cl::desc("Print the metrics as JSON"));

void AddLowering(mlir::PassManager& passes) {
  mlir::OpPassManager& functions = passes.nest("func.func");
  functions.addPass(mlir::createCanonicalizerPass());
  functions.addPass(mlir::createConvertLinalgToLoopsPass());
  functions.addPass(mlir::createLowerAffinePass());
  functions.addPass(mlir::createLoopInvariantCodeMotionPass());
  functions.addPass(mlir::createCSEPass());
  functions.addPass(mlir::createConvertSCFToCFPass());
  functions.addPass(mlir::createCanonicalizerPass());
  passes.addPass(mlir::createArithToLLVMConversionPass());
  passes.addPass(mlir::createFinalizeMemRefToLLVMConversionPass());
  passes.addPass(mlir::createConvertFuncToLLVMPass());
  passes.addPass(mlir::createReconcileUnrealizedCastsPass());
  passes.nest("llvm.func").addPass(mlir::createCSEPass());
}

bool Write(mlir::Operation* module) {
  std::string error;
  const auto file = mlir::openOutputFile(output, &error);
  if (!file) {
    llvm::errs() << error << '\n';
    return false;
  }
  module->print(file->os());
  file->keep();
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  mlir::registerMLIRContextCLOptions();           // --mlir-disable-threading
  mlir::registerDefaultTimingManagerCLOptions();  // --mlir-timing: MLIR's own report, to compare
  cl::ParseCommandLineOptions(argc, argv, "Lowers linalg to the LLVM dialect\n");
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());

  mlir::MLIRContext context;
  context.loadDialect<mlir::func::FuncDialect, mlir::linalg::LinalgDialect>();
  mlir::PassManager passes(&context);
  AddLowering(passes);
  mlir::applyDefaultTimingPassManagerCLOptions(passes);
  rankscope::MlirTiming& timing = rankscope::Instrument(passes, input.getValue());

  llvm::SourceMgr sources;
  const mlir::SourceMgrDiagnosticHandler diagnostics(sources, &context);
  const auto module = mlir::parseSourceFile<mlir::ModuleOp>(input, sources, &context);
  if (!module) return 1;

  const bool lowered = mlir::succeeded(passes.run(*module));
  llvm::outs() << (json ? timing.metrics().ToJson() + '\n' : timing.metrics().ToTable());
  return lowered && (output.empty() || Write(*module)) ? 0 : 1;
}
