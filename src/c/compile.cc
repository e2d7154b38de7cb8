// The compile functions of c.h, over CompileTimer.

#include <cstdint>
#include <new>

#include "c/convert.h"
#include "rankscope/c.h"
#include "rankscope/compile_timer.h"
#include "record/names.h"

struct rankscope_compile {
  rankscope::CompileTimer timer;
};

struct rankscope::detail::PassHandle {
  static rankscope_pass From(PassRun run) noexcept { return {run.serial_, run.node_}; }

  static PassRun ToRun(rankscope_pass pass) noexcept {
    PassRun run;
    run.serial_ = pass.serial;
    run.node_ = static_cast<std::uint32_t>(pass.node);
    return run;
  }
};

namespace {

using rankscope::PassKind;
using rankscope::detail::PassHandle;
using rankscope::internal::Given;
using rankscope::internal::NameOf;
using rankscope::internal::StatusOf;

static_assert(static_cast<int>(PassKind::kPass) == RANKSCOPE_PASS &&
              static_cast<int>(PassKind::kStage) == RANKSCOPE_STAGE &&
              static_cast<int>(PassKind::kPipeline) == RANKSCOPE_PIPELINE &&
              static_cast<int>(PassKind::kAnalysis) == RANKSCOPE_ANALYSIS);

PassKind KindOf(std::int32_t kind) noexcept {
  const bool known = kind >= RANKSCOPE_PASS && kind <= RANKSCOPE_ANALYSIS;
  return known ? static_cast<PassKind>(kind) : PassKind::kPass;
}

/// Running out of memory is all that a CompileTimer throws. What `action` would set stays unknown.
template <typename Action>
void UnlessOutOfMemory(const Action& action) noexcept {
  try {
    action();
  } catch (const std::bad_alloc&) {
    return;
  }
}

}  // namespace

rankscope_compile* rankscope_compile_begin(rankscope_name name) {
  try {
    return new rankscope_compile{rankscope::CompileTimer(NameOf(name))};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

rankscope_pass rankscope_pass_begin(rankscope_compile* compile, rankscope_name name, int32_t kind,
                                    uint64_t place, const rankscope_pass* parent) {
  if (compile == nullptr) return {};
  const rankscope::PassRun above =
      PassHandle::ToRun(parent != nullptr ? *parent : rankscope_pass{});
  return PassHandle::From(compile->timer.BeginPass(NameOf(name), KindOf(kind), place,
                                                   parent != nullptr ? &above : nullptr));
}

void rankscope_pass_end(rankscope_compile* compile, rankscope_pass pass, int32_t status) {
  if (compile != nullptr) compile->timer.EndPass(PassHandle::ToRun(pass), StatusOf(status));
}

void rankscope_pass_set_ir(rankscope_compile* compile, rankscope_pass pass, int64_t size_before,
                           int64_t size_after) {
  if (compile == nullptr) return;
  compile->timer.RecordIr(PassHandle::ToRun(pass), {Given(size_before), Given(size_after), {}});
}

void rankscope_compile_set_name(rankscope_compile* compile, rankscope_name name) {
  if (compile != nullptr) compile->timer.SetName(NameOf(name));
}

void rankscope_compile_set_reason(rankscope_compile* compile, const char* reason) {
  if (compile == nullptr) return;
  UnlessOutOfMemory([&] { compile->timer.SetReason(reason != nullptr ? reason : ""); });
}

void rankscope_compile_set_instructions(rankscope_compile* compile, int64_t participant,
                                        const char* label, int64_t instructions) {
  if (compile == nullptr) return;
  UnlessOutOfMemory([&] {
    compile->timer.SetParticipant(label != nullptr ? label : "", instructions, Given(participant));
  });
}

void rankscope_compile_set_plan_hash(rankscope_compile* compile, uint64_t hash) {
  if (compile != nullptr) compile->timer.SetPlanHash(hash);
}

void rankscope_compile_end(rankscope_compile* compile, int32_t status) {
  if (compile == nullptr) return;
  if (status != RANKSCOPE_OK) compile->timer.Fail();
  UnlessOutOfMemory([&] { compile->timer.Finish(); });
  delete compile;
}
