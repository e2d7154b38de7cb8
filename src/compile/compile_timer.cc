#include "rankscope/compile_timer.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>
#include <stdexcept>

#include "base/ticks.h"
#include "compile/clock.h"
#include "compile/open_mark.h"
#include "compile/pass_tree.h"
#include "compile/rows.h"
#include "compile/short_lock.h"
#include "rankscope/context.h"
#include "rankscope/planner.h"
#include "record/drops.h"
#include "record/publish.h"

namespace rankscope {

namespace {

using internal::OpenMark;
using internal::PassTree;
using internal::Ticks;

std::atomic<std::int64_t> compiles_begun{0};

struct OpenRun {
  std::uint64_t serial = 0;
  PassTree::Index node = 0;
  std::int64_t start_ns = 0;
  pthread_t thread = pthread_self();
  OpenMark mark;
};

}  // namespace

struct CompileTimer::State {
  std::int64_t Time(std::uint64_t ticks) noexcept {
    return latest_ns = std::max(latest_ns, clock(ticks));
  }

  PassTree::Index InnermostOfThisThread() const noexcept {
    const pthread_t self = pthread_self();
    for (auto run = open.rbegin(); run != open.rend(); ++run) {
      if (run->thread == self) return run->node;
    }
    return PassTree::kRoot;
  }

  void Drop(internal::Drop reason) noexcept {
    ++dropped_runs;
    if (publishing) internal::CountDrop(reason);
  }

  void Close() noexcept {
    const std::uint64_t ticks = Ticks();
    const std::int64_t now_ns = Time(ticks);
    for (auto run = open.rbegin(); run != open.rend(); ++run) {
      tree.Close(run->node, run->start_ns, now_ns, Status::kUnfinished);
      run->mark.End(ticks);
    }
    open.clear();
    tree.Close(PassTree::kRoot, start_ns, now_ns, Status::kOk);
    if (status == Status::kOk) status = last_top_status;
    mark.End(ticks);
    finished = true;
  }

  CompileMetrics Report() const {
    CompileMetrics metrics;
    metrics.name = name.text();
    metrics.op = context.op;
    metrics.compile = number;
    metrics.status = status;
    metrics.dropped_runs = dropped_runs;
    metrics.plan_hash = plan_hash;
    tree.Report(metrics);
    for (const auto& [participant, count] : details.instructions) {
      metrics.participants.push_back({participant.first, count});
      metrics.instructions = metrics.instructions.value_or(0) + count;
    }
    return metrics;
  }

  Name name;  ///< Guarded by `mutex`.
  const Context context = CurrentContext();
  const std::int64_t number = ++compiles_begun;
  const bool publishing = internal::Publishing();
  const int exceptions = std::uncaught_exceptions();
  std::int64_t (*const clock)(std::uint64_t) noexcept = internal::compile_clock;

  /// Guards the rest. Only this compile's threads take it, and they read the clock while they hold
  /// it, so the tree sees time in order.
  internal::ShortLock mutex{};
  PassTree tree{};
  std::vector<OpenRun> open{};  ///< In the order in which they began.
  OpenMark mark{};
  std::int64_t start_ns = 0;
  std::int64_t latest_ns = 0;
  std::uint64_t runs_begun = 0;
  std::int64_t dropped_runs = 0;
  internal::CompileDetails details{};
  std::optional<std::uint64_t> plan_hash{};
  Status status = Status::kOk;
  Status last_top_status = Status::kOk;
  bool finished = false;
};

CompileTimer::CompileTimer(Name name, bool shared) : state_(new State{name}) {
  if (!shared) state_->mutex.Waive();
  state_->open.reserve(8);
  state_->mark.BeginCompile(name);
  state_->start_ns = state_->Time(Ticks());
  state_->tree.Open(PassTree::kRoot, state_->start_ns);
}

CompileTimer::~CompileTimer() {
  if (!state_->finished) {
    if (std::uncaught_exceptions() > state_->exceptions) state_->status = Status::kThrew;
    try {
      Finish();
    } catch (const std::bad_alloc&) {
      // Finish has counted the loss.
    }
  }
  delete state_;
}

PassRun CompileTimer::Begin(Name name, PassKind kind, std::uint64_t place, const PassRun* parent,
                            bool mark) noexcept {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  PassRun run;
  if (state.finished || (parent != nullptr && !state.tree.Has(parent->node_))) return run;
  run.node_ = parent != nullptr ? parent->node_ : state.InnermostOfThisThread();
  try {
    const PassTree::Index node = state.tree.Child(run.node_, name, kind, place);
    if (node != PassTree::kRoot) {
      OpenRun& opened = state.open.emplace_back();
      opened.node = run.node_ = node;
      opened.serial = run.serial_ = ++state.runs_begun;
      const std::uint64_t ticks = Ticks();
      if (mark) opened.mark.BeginPass(name, ticks);
      opened.start_ns = state.Time(ticks);
      state.tree.Open(node, opened.start_ns);
      return run;
    }
  } catch (const std::bad_alloc&) {
    // Counted below, like a place past the limit.
  }
  state.Drop(state.tree.AtDepthLimit(run.node_) ? internal::Drop::kTooDeep
                                                : internal::Drop::kTooManyPasses);
  return run;
}

void CompileTimer::EndPass(PassRun run, Status status) noexcept {
  if (run.serial_ == 0) return;
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  for (auto ended = state.open.end(); ended != state.open.begin();) {
    if ((--ended)->serial != run.serial_) continue;
    const std::uint64_t ticks = Ticks();
    state.tree.Close(ended->node, ended->start_ns, state.Time(ticks), status);
    if (state.tree.AtTop(ended->node)) state.last_top_status = status;
    ended->mark.End(ticks);
    state.open.erase(ended);
    return;
  }
}

void CompileTimer::SkipPass(Name name, PassKind kind, std::uint64_t place) noexcept {
  const std::lock_guard lock(state_->mutex);
  try {
    state_->tree.Child(state_->InnermostOfThisThread(), name, kind, place);
  } catch (const std::bad_alloc&) {
    // Only the order of the rows suffers.
  }
}

void CompileTimer::RecordIr(PassRun run, const IrChange& change) noexcept {
  if (run.serial_ == 0) return;
  const std::lock_guard lock(state_->mutex);
  try {
    if (!state_->finished && state_->tree.Has(run.node_)) state_->tree.Record(run.node_, change);
  } catch (const std::bad_alloc&) {
    // The sizes stay unknown.
  }
}

void CompileTimer::SetInstructions(std::int64_t participant, std::int64_t instructions) {
  SetParticipant({}, instructions, participant);
}

void CompileTimer::SetParticipant(std::string_view label, std::int64_t instructions,
                                  std::optional<std::int64_t> rank) {
  std::pair participant(rank.value_or(internal::kNoRank), std::string(label));
  const std::lock_guard lock(state_->mutex);
  if (!state_->finished) state_->details.instructions[std::move(participant)] = instructions;
}

void CompileTimer::SetName(Name name) noexcept {
  const std::lock_guard lock(state_->mutex);
  if (!state_->finished) state_->name = name;
}

void CompileTimer::SetReason(std::string_view reason) {
  std::string copy(reason);
  const std::lock_guard lock(state_->mutex);
  if (!state_->finished) state_->details.reason.swap(copy);
}

void CompileTimer::SetPlanHash(std::uint64_t hash) noexcept {
  const std::lock_guard lock(state_->mutex);
  if (!state_->finished) state_->plan_hash = hash;
}

void CompileTimer::Fail() noexcept {
  const std::lock_guard lock(state_->mutex);
  if (!state_->finished) state_->status = Status::kFailed;
}

CompileMetrics CompileTimer::Finish() {
  const std::lock_guard lock(state_->mutex);
  const bool first = !state_->finished;
  if (first) state_->Close();
  try {
    CompileMetrics metrics = state_->Report();
    if (first && state_->publishing) {
      internal::PublishCompile(metrics, state_->details, state_->context.rank);
    }
    return metrics;
  } catch (const std::bad_alloc&) {
    if (first) state_->Drop(internal::Drop::kTooManyPasses);
    throw;
  }
}

PassTimer::PassTimer(CompileTimer* compile, Name name, PassKind kind, std::uint64_t place,
                     const PassRun* parent) noexcept
    : compile_(compile), exceptions_(std::uncaught_exceptions()) {
  if (compile != nullptr) run_ = compile->Begin(name, kind, place, parent, /*mark=*/true);
}

PassTimer::~PassTimer() {
  if (compile_ == nullptr) return;
  const Status returned = failed_ ? Status::kFailed : Status::kOk;
  compile_->EndPass(run_, std::uncaught_exceptions() > exceptions_ ? Status::kThrew : returned);
}

void PassTimer::RecordIr(const IrChange& change) const noexcept {
  if (compile_ != nullptr) compile_->RecordIr(run_, change);
}

void detail::ThrowCompileFailed(const CompileMetrics& metrics) {
  // The innermost failed place is the last in pre-order.
  const auto pass = std::find_if(metrics.passes.rbegin(), metrics.passes.rend(),
                                 [](const PassTiming& p) { return p.status == Status::kFailed; });
  throw std::runtime_error("compile \"" + metrics.name + "\" failed" +
                           (pass == metrics.passes.rend() ? "" : " in the pass " + pass->path));
}

}  // namespace rankscope
