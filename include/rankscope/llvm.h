#pragma once

// Times LLVM's new pass manager. You compile this header against your own LLVM (19 is tested).
// It needs neither RTTI nor exceptions.

#include <llvm/ADT/Any.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/IR/Function.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PassInstrumentation.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/name.h"

namespace rankscope {

/// The timing of one set of callbacks, which owns it. Use it from the thread that runs the passes.
///
/// A compile begins with the first pass, and ends at Finish or when the callbacks are destroyed.
class LlvmTiming {
 public:
  /// Ends and publishes the compile. The next pass begins another. If no pass has run since the
  /// last call, the metrics are empty and their status is `unfinished`.
  CompileMetrics Finish() {
    CompileMetrics metrics;
    metrics.status = Status::kUnfinished;
    if (compile_) metrics = compile_->Finish();
    compile_.reset();
    frames_.clear();
    return metrics;
  }

 private:
  friend LlvmTiming& Instrument(llvm::PassInstrumentationCallbacks& callbacks, Name name);

  /// What a class name says about its pass.
  struct PassClass {
    Name name;
    PassKind kind = PassKind::kPass;
    bool is_list = false;
    std::string text{};
  };

  struct Frame {
    llvm::StringRef class_name;
    PassRun run;
    bool is_list;
    std::uint64_t children = 0;
  };

  explicit LlvmTiming(Name name) : name_(name) {}

  static PassClass Classify(llvm::StringRef text) {
    const llvm::StringRef base = text.split('<').first;
    if (base == "PassManager") {
      // The other template arguments follow from the first, and would lengthen every path below.
      const auto [first, rest] = text.split(',');
      return {rest.empty() ? Name(text) : Name(first.str() + ">"), PassKind::kPipeline, true};
    }
    const bool only_runs_others = base.ends_with("PassAdaptor") || base.ends_with("RepeatedPass") ||
                                  base == "ModuleInlinerWrapperPass";
    return {text, only_runs_others ? PassKind::kPipeline : PassKind::kPass, false};
  }

  /// A class's name stays at one address, so that finds it without hashing the text.
  const PassClass& ClassOf(llvm::StringRef text) {
    PassClass& known = classes_[text.data()];
    if (known.text != text) {
      known = Classify(text);
      known.text = text.str();
    }
    return known;
  }

  /// The hooks do not say which pass object runs. But a pass manager goes through its list once a
  /// run, so there the count gives the place. Anything else repeats one pass over many units.
  std::uint64_t NextPlace(const llvm::Any& ir) {
    if (!frames_.empty()) return frames_.back().is_list ? frames_.back().children++ : 0;

    // The outermost manager has no hook: a new unit is the sign that it has begun again.
    const void* unit = nullptr;
    const llvm::Module* module = nullptr;
    if (const auto* whole = llvm::any_cast<const llvm::Module*>(&ir)) {
      unit = module = *whole;
    } else if (const auto* function = llvm::any_cast<const llvm::Function*>(&ir)) {
      unit = *function;
      module = (*function)->getParent();
    }
    if (!compile_ || unit != top_unit_) top_passes_ = 0;
    top_unit_ = unit;
    if (!compile_) {
      Name name = name_;
      if (name.empty() && module != nullptr) name = module->getSourceFileName();
      compile_.reset(new CompileTimer(name.empty() ? Name("llvm") : name, /*shared=*/false));
    }
    return top_passes_++;
  }

  void BeforePass(llvm::StringRef class_name, const llvm::Any& ir) {
    const PassClass& pass = ClassOf(class_name);
    const std::uint64_t place = NextPlace(ir);
    frames_.push_back({class_name, compile_->BeginPass(pass.name, pass.kind, place), pass.is_list});
  }

  void SkippedPass(llvm::StringRef class_name, const llvm::Any& ir) {
    const PassClass& pass = ClassOf(class_name);
    const std::uint64_t place = NextPlace(ir);
    compile_->SkipPass(pass.name, pass.kind, place);
  }

  void BeforeAnalysis(llvm::StringRef class_name) {
    if (!compile_) return;
    const Name name = ClassOf(class_name).name;
    frames_.push_back({class_name, compile_->BeginPass(name, PassKind::kAnalysis, 0), false});
  }

  /// Ends the innermost run of this class, and any inside it whose own hook never came.
  void After(llvm::StringRef class_name) {
    std::size_t depth = frames_.size();
    while (depth > 0 && frames_[depth - 1].class_name != class_name) --depth;
    for (; depth > 0 && frames_.size() >= depth; frames_.pop_back()) {
      compile_->EndPass(frames_.back().run,
                        frames_.size() == depth ? Status::kOk : Status::kAborted);
    }
  }

  Name name_;
  std::unique_ptr<CompileTimer> compile_;
  std::vector<Frame> frames_;
  llvm::DenseMap<const void*, PassClass> classes_;
  const void* top_unit_ = nullptr;
  std::uint64_t top_passes_ = 0;
};

/// Times every pass and analysis that reports to `callbacks`, the ones given to the PassBuilder.
/// Call it after registering other instrumentation, so that theirs is not in the passes' time.
/// `name` names the compiles. The default is the module's source file.
inline LlvmTiming& Instrument(llvm::PassInstrumentationCallbacks& callbacks, Name name = {}) {
  std::unique_ptr<LlvmTiming> owner(new LlvmTiming(name));
  LlvmTiming* timing = owner.get();
  constexpr bool kToFront = true;
  callbacks.registerBeforeNonSkippedPassCallback(
      [owner = std::move(owner)](llvm::StringRef pass, const llvm::Any& ir) {
        owner->BeforePass(pass, ir);
      });
  callbacks.registerBeforeSkippedPassCallback(
      [timing](llvm::StringRef pass, const llvm::Any& ir) { timing->SkippedPass(pass, ir); });
  const auto after = [timing](llvm::StringRef pass, const auto&...) { timing->After(pass); };
  callbacks.registerAfterPassCallback(after, kToFront);
  callbacks.registerAfterPassInvalidatedCallback(after, kToFront);
  callbacks.registerBeforeAnalysisCallback(
      [timing](llvm::StringRef analysis, const llvm::Any&) { timing->BeforeAnalysis(analysis); });
  callbacks.registerAfterAnalysisCallback(after, kToFront);
  return *timing;
}

}  // namespace rankscope
