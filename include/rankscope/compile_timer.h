#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "rankscope/compile_metrics.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"
#include "rankscope/status.h"

namespace rankscope {

class CompileTimer;

namespace detail {
struct PassHandle;
}

/// Stands for one run of a pass. It may be copied to other threads.
class PassRun {
 private:
  friend class CompileTimer;
  friend struct detail::PassHandle;

  std::uint64_t serial_ = 0;  // 0 if the run is not timed.
  std::uint32_t node_ = 0;
};

/// What one run did to the IR. The values of a place's runs are added up.
struct IrChange {
  std::optional<std::int64_t> size_before;
  std::optional<std::int64_t> size_after;
  std::optional<std::uint64_t> hash;
};

template <typename Ir, typename... Extras>
class PassManager;

namespace detail {
template <typename Ir, typename... Extras>
class PassRunner;
}

/// Times one run of a pass, until it is destroyed. One that an exception leaves says `threw`.
class RANKSCOPE_API PassTimer : detail::StackOnly {
 public:
  ~PassTimer();

  /// Times a part of this pass. Any thread may call it, and that is how work on other threads is
  /// tied to its pass. `place` is as in CompileTimer::Pass.
  [[nodiscard]] PassTimer Pass(Name name, std::uint64_t place = __builtin_LINE()) const noexcept {
    return {compile_, name, PassKind::kPass, place, &run_};
  }

  /// Gives the row the status `failed`.
  void Fail() noexcept { failed_ = true; }

  void RecordIr(const IrChange& change) const noexcept;

 private:
  friend class CompileTimer;
  template <typename Ir, typename... Extras>
  friend class detail::PassRunner;

  /// Times nothing if `compile` is null.
  PassTimer(CompileTimer* compile, Name name, PassKind kind, std::uint64_t place,
            const PassRun* parent) noexcept;

  CompileTimer* compile_;
  PassRun run_;
  int exceptions_;
  bool failed_ = false;
};

/// Times one compile, for a pass manager of your own.
///
/// It measures with or without a Recorder. With one, the compile and its open passes show in
/// heartbeats, and its rows are published when it finishes, under the Context in which it began.
/// Any thread may call its methods. It must outlive its PassTimers.
class RANKSCOPE_API CompileTimer {
 public:
  explicit CompileTimer(Name name) : CompileTimer(name, /*shared=*/true) {}

  /// Finishes, if Finish was not called. The status is `threw` if an exception is the cause.
  ~CompileTimer();
  CompileTimer(const CompileTimer&) = delete;
  CompileTimer& operator=(const CompileTimer&) = delete;

  /// Times a pass, inside the innermost one that this thread has open.
  ///
  /// Runs with the same parent, name and `place` are summed into one row. The default is the
  /// caller's line, so a loop gives one row and two calls give two. A loop over a list of passes
  /// should give the index in that list.
  [[nodiscard]] PassTimer Pass(Name name, std::uint64_t place = __builtin_LINE()) noexcept {
    return {this, name, PassKind::kPass, place, nullptr};
  }

  /// The same for a step that is no pass, such as parsing.
  [[nodiscard]] PassTimer Stage(Name name, std::uint64_t place = __builtin_LINE()) noexcept {
    return {this, name, PassKind::kStage, place, nullptr};
  }

  /// For a pass manager with before and after hooks. A null `parent` means the innermost run that
  /// this thread has open, and PassRun() the top. Pipelines and analyses begun so are left out of
  /// heartbeats, where the innermost entry should be the pass.
  PassRun BeginPass(Name name, PassKind kind, std::uint64_t place,
                    const PassRun* parent = nullptr) noexcept {
    return Begin(name, kind, place, parent, kind == PassKind::kPass || kind == PassKind::kStage);
  }
  void EndPass(PassRun run, Status status = Status::kOk) noexcept;

  /// The run may have ended, so that measuring the IR is not charged to it.
  void RecordIr(PassRun run, const IrChange& change) noexcept;

  /// `participant` is the world rank that will execute them.
  void SetInstructions(std::int64_t participant, std::int64_t instructions);

  /// The same for a participant that is no integer, such as a node's device. `label` is its name
  /// for people, and several labels may share a `rank`. Without a rank, reports cannot tell whether
  /// it has done its part, and its Participant::id is -1.
  void SetParticipant(std::string_view label, std::int64_t instructions,
                      std::optional<std::int64_t> rank = std::nullopt);

  void SetPlanHash(std::uint64_t hash) noexcept;

  /// Renames the compile in its metrics and its row. Heartbeats keep the name that it began with.
  void SetName(Name name) noexcept;

  /// Why the compile was needed, such as the guard that failed. It goes into the row only.
  void SetReason(std::string_view reason);

  /// Gives the compile the status `failed`. Otherwise it has that of its last top-level pass.
  void Fail() noexcept;

  /// Ends the compile and publishes it. Passes still open end here, as `unfinished`. A second call
  /// gives the same metrics, and publishes nothing.
  CompileMetrics Finish();

 private:
  friend class PassTimer;
  template <typename Ir, typename... Extras>
  friend class PassManager;
  friend class LlvmTiming;
  friend class MlirTiming;
  struct State;

  /// A timer that two threads never use at once is not `shared`, and takes no lock.
  CompileTimer(Name name, bool shared);

  PassRun Begin(Name name, PassKind kind, std::uint64_t place, const PassRun* parent,
                bool mark) noexcept;

  /// Keeps a pass's turn in the order of the rows, in case it runs later. It adds no row.
  void SkipPass(Name name, PassKind kind, std::uint64_t place) noexcept;

  State* state_;
};

}  // namespace rankscope
