#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/detail/callback.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/pass_manager.h"

namespace rankscope {

template <typename Plan>
struct CompileResult {
  /// False if a pass failed. Nothing was emitted then, and `plan` is Plan().
  bool ok() const noexcept { return metrics.status == Status::kOk; }

  Plan plan;
  CompileMetrics metrics;
};

namespace detail {
[[noreturn]] RANKSCOPE_API void ThrowCompileFailed(const CompileMetrics& metrics);
}

/// A whole compiler: it lowers a Spec to an Ir, runs the passes, and emits a Plan.
template <typename Spec, typename Ir, typename Plan>
class Planner {
 public:
  /// `lower(const Spec&)` gives the Ir. `emit` gives the Plan, and may take the Ir in any way.
  template <typename Lower, typename Emit>
  Planner(Lower lower, PassManager<Ir> passes, Emit emit)
      : lower_(std::move(lower)),
        passes_(std::move(passes)),
        emit_([emit = std::move(emit)](Ir& ir) mutable -> Plan {
          if constexpr (std::is_invocable_v<Emit&, Ir&&>) {
            return emit(std::move(ir));
          } else {
            return emit(ir);
          }
        }) {}

  /// The name of its compiles. The default is "plan".
  Planner& SetName(Name name) {
    name_ = name;
    return *this;
  }

  /// `count(const Plan&)` gives each participant's number of instructions: a sequence of counts,
  /// for participants 0, 1 and so on, or a map from participant to count.
  template <typename Hook>
  Planner& SetInstructionCounts(Hook count) {
    count_ = [count = std::move(count)](const Plan& plan, CompileTimer& compile) mutable {
      [[maybe_unused]] std::int64_t next = 0;
      for (const auto& item : count(plan)) {
        if constexpr (std::is_integral_v<std::decay_t<decltype(item)>>) {
          compile.SetInstructions(next++, static_cast<std::int64_t>(item));
        } else {
          const auto& [participant, instructions] = item;
          compile.SetInstructions(static_cast<std::int64_t>(participant),
                                  static_cast<std::int64_t>(instructions));
        }
      }
    };
    return *this;
  }

  /// `hash(const Plan&)` gives 64 bits, by which runs can tell whether they executed the same plan.
  template <typename Hook>
  Planner& SetPlanHash(Hook hash) {
    hash_ = std::move(hash);
    return *this;
  }

  /// An exception goes on to the caller, after the rows are published. If a pass fails and a Plan
  /// has no default constructor, there is nothing to return, and it throws std::runtime_error.
  CompileResult<Plan> Compile(const Spec& spec) const {
    CompileTimer compile(name_);
    detail::PassRunner<Ir> runner(passes_, &compile);
    Ir ir = runner.Lower("lower", [&] { return lower_(spec); });
    if (!runner.Run(ir)) {
      if constexpr (std::is_default_constructible_v<Plan>) {
        return {Plan(), compile.Finish()};
      } else {
        detail::ThrowCompileFailed(compile.Finish());
      }
    }
    Plan plan = [&] {
      const PassTimer stage = compile.Stage("emit");
      stage.RecordIr({runner.size(), {}, {}});
      return emit_(ir);
    }();
    if (count_) count_(plan, compile);
    if (hash_) compile.SetPlanHash(hash_(plan));
    return {std::move(plan), compile.Finish()};
  }

 private:
  Name name_ = "plan";
  detail::Callback<Ir(const Spec&)> lower_;
  PassManager<Ir> passes_;
  detail::Callback<Plan(Ir&)> emit_;
  detail::Callback<void(const Plan&, CompileTimer&)> count_;
  detail::Callback<std::uint64_t(const Plan&)> hash_;
};

}  // namespace rankscope
