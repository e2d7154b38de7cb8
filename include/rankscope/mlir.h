#pragma once

// Times an MLIR pass manager. You compile this header against your own MLIR (19 is tested).
// It needs neither RTTI nor exceptions.

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/raw_ostream.h>
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassInstrumentation.h>
#include <mlir/Pass/PassManager.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/name.h"

namespace rankscope {

/// The timing of one pass manager, which owns it. Each run of the manager is one compile.
///
/// MLIR calls the hooks from many threads but under one lock, so they need none of their own.
/// Call the methods between runs, on the thread that runs the manager.
class MlirTiming final : public mlir::PassInstrumentation {
 public:
  ~MlirTiming() override { Finish(Status::kFailed); }

  /// The manager's own `run`. That alone is timed from its first pass to its last, since MLIR has
  /// no hook around it. This adds what comes before: loading dialects and initialising passes.
  mlir::LogicalResult Run(mlir::Operation* op) {
    Begin();
    wrapped_ = true;
    const mlir::LogicalResult result = manager_.run(op);
    Finish(mlir::succeeded(result) ? Status::kOk : Status::kFailed);
    return result;
  }

  /// Those of the latest run. Before any, they are empty and their status is `unfinished`.
  const CompileMetrics& metrics() {
    Finish(Status::kFailed);  // Still open only if the manager gave up without a hook.
    return metrics_;
  }

 private:
  friend MlirTiming& Instrument(mlir::PassManager& manager, Name name);

  /// An open pass, pipeline or analysis.
  struct Frame {
    const void* identity;  ///< The pass, the analysis's type, or a pipeline's parent pass.
    PassKind kind;
    PassRun run;
    std::uint64_t serial;
    std::uint64_t parent_serial;

    /// An adaptor around one pipeline has no row, as in MLIR's report. `run` is then its parent's,
    /// and its pipeline takes its `place`.
    bool hidden = false;
    bool adaptor = false;
    std::uint64_t place = 0;
    std::uint64_t children = 0;
    std::thread::id thread = std::this_thread::get_id();
  };

  MlirTiming(mlir::PassManager& manager, Name name) : manager_(manager), name_(name) {
    metrics_.status = Status::kUnfinished;
  }

  void runBeforePass(mlir::Pass* pass, mlir::Operation* /*op*/) override {
    if (!wrapped_ && pass == &*manager_.begin()) Begin();
    if (!compile_) return;
    // Threads run clones of a pass, so its place is its index in the pipeline, not its address.
    Frame* pipeline =
        Innermost([](const Frame& f) { return f.kind == PassKind::kPipeline && OnThisThread(f); });
    const std::uint64_t place = pipeline != nullptr ? pipeline->children++ : top_passes_++;
    if (!pass->getName().ends_with("::OpToOpPassAdaptor")) {
      Push(pass, pass->getName(), PassKind::kPass, place, pipeline);
      return;
    }
    const auto [known, added] = adaptors_.try_emplace(pass);
    if (added) known->second = CollectionName(*pass);
    Push(pass, known->second, PassKind::kPass, place, pipeline, /*adaptor=*/true);
  }

  void runAfterPass(mlir::Pass* pass, mlir::Operation* /*op*/) override {
    Pop(pass, PassKind::kPass, Status::kOk);
    if (!wrapped_ && frames_.empty() && top_passes_ == manager_.size()) Finish(Status::kOk);
  }

  void runAfterPassFailed(mlir::Pass* pass, mlir::Operation* /*op*/) override {
    Pop(pass, PassKind::kPass, Status::kFailed);
    // The pipeline around it returns without a hook of its own.
    const Frame* around = Innermost(OnThisThread);
    if (around != nullptr && around->kind == PassKind::kPipeline) {
      Pop(around->identity, PassKind::kPipeline, Status::kFailed);
    }
    if (!wrapped_ && frames_.empty()) Finish(Status::kFailed);
  }

  void runBeforePipeline(std::optional<mlir::OperationName> op,
                         const PipelineParentInfo& info) override {
    const Frame* parent =
        Innermost([&](const Frame& f) { return IsPass(f) && f.identity == info.parentPass; });
    if (parent == nullptr) return;
    // A pass may build its pipeline afresh, with new adaptors at the addresses of old ones.
    if (!parent->adaptor) adaptors_.clear();
    const auto [known, added] = pipelines_.try_emplace(op ? op->getAsOpaquePointer() : nullptr);
    if (added) known->second = "'" + (op ? op->getStringRef().str() : "any") + "' Pipeline";
    Push(info.parentPass, known->second, PassKind::kPipeline, parent->hidden ? parent->place : 0,
         parent);
  }

  void runAfterPipeline(std::optional<mlir::OperationName> /*op*/,
                        const PipelineParentInfo& info) override {
    Pop(info.parentPass, PassKind::kPipeline, Status::kOk);
  }

  void runBeforeAnalysis(llvm::StringRef name, mlir::TypeID id, mlir::Operation* /*op*/) override {
    if (frames_.empty()) return;
    // A thread that a pass has started itself has no frame. The latest pass is the best guess.
    const Frame* parent = Innermost(OnThisThread);
    if (parent == nullptr) parent = Innermost(IsPass);
    Push(id.getAsOpaquePointer(), name, PassKind::kAnalysis, 0, parent);
  }

  void runAfterAnalysis(llvm::StringRef /*name*/, mlir::TypeID id,
                        mlir::Operation* /*op*/) override {
    Pop(id.getAsOpaquePointer(), PassKind::kAnalysis, Status::kOk);
  }

  static bool IsPass(const Frame& frame) { return frame.kind == PassKind::kPass; }
  static bool OnThisThread(const Frame& frame) {
    return frame.thread == std::this_thread::get_id();
  }

  /// MLIR's name for an adaptor around several pipelines, and no name for one around a single one.
  /// The class is private, but it prints as `func.func(...),gpu.module(...)`.
  static Name CollectionName(mlir::Pass& adaptor) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    adaptor.printAsTextualPipeline(stream);
    std::string anchors;
    int parentheses = 0;
    int braces = 0;  // Around a pass's options, which may hold anything.
    for (const char c : stream.str()) {
      braces += (c == '{') - (c == '}');
      if (braces > 0) continue;
      parentheses += c == '(';
      if (parentheses == 0) anchors += c == ',' ? std::string("', '") : std::string(1, c);
      parentheses -= c == ')';
    }
    if (anchors.find(',') == std::string::npos) return {};
    return "Pipeline Collection : ['" + anchors + "']";
  }

  template <typename Predicate>
  Frame* Innermost(Predicate matches) {
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      if (matches(*frame)) return &*frame;
    }
    return nullptr;
  }

  void Push(const void* identity, Name name, PassKind kind, std::uint64_t place,
            const Frame* parent, bool adaptor = false) {
    const PassRun around = parent != nullptr ? parent->run : PassRun();
    Frame frame{identity, kind, around, ++serial_, parent != nullptr ? parent->serial : 0};
    frame.hidden = adaptor && name.empty();
    frame.adaptor = adaptor;
    frame.place = place;
    if (!frame.hidden) {
      frame.run = compile_->BeginPass(name, adaptor ? PassKind::kPipeline : kind, place, &around);
    }
    frames_.push_back(frame);
  }

  void Pop(const void* identity, PassKind kind, Status status) {
    const Frame* frame = Innermost([&](const Frame& f) {
      return f.identity == identity && f.kind == kind && OnThisThread(f);
    });
    if (frame != nullptr) Close(static_cast<std::size_t>(frame - frames_.data()), status);
  }

  /// Also closes what is left inside: a pipeline that MLIR refused to go on with fires no hook.
  void Close(std::size_t index, Status status) {
    for (std::size_t inner = frames_.size(); --inner > index;) {
      if (frames_[inner].parent_serial == frames_[index].serial) Close(inner, Status::kFailed);
    }
    if (!frames_[index].hidden) compile_->EndPass(frames_[index].run, status);
    frames_.erase(frames_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  void Begin() {
    Finish(Status::kFailed);
    compile_.reset(new CompileTimer(name_, /*shared=*/false));
  }

  void Finish(Status status) {
    if (!compile_) return;
    if (status != Status::kOk) compile_->Fail();
    metrics_ = compile_->Finish();
    compile_.reset();
    frames_.clear();
    adaptors_.clear();
    top_passes_ = 0;
    wrapped_ = false;
  }

  mlir::PassManager& manager_;
  Name name_;
  std::unique_ptr<CompileTimer> compile_;
  CompileMetrics metrics_;
  bool wrapped_ = false;  ///< Inside Run, which ends the compile itself.
  std::uint64_t top_passes_ = 0;
  std::uint64_t serial_ = 0;
  std::vector<Frame> frames_;  ///< Of all threads, in the order in which they began.
  llvm::DenseMap<const mlir::Pass*, Name> adaptors_;
  llvm::DenseMap<const void*, Name> pipelines_;
};

/// Times every run of `manager`, as a compile called `name`. Call it after adding other
/// instrumentation, so that theirs is not in the passes' time.
inline MlirTiming& Instrument(mlir::PassManager& manager, Name name = "mlir") {
  auto* timing = new MlirTiming(manager, name);
  manager.addInstrumentation(std::unique_ptr<mlir::PassInstrumentation>(timing));
  return *timing;
}

}  // namespace rankscope
