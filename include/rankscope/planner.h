#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/detail/callback.h"
#include "rankscope/detail/invoke.h"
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
///
/// `Extras` are the types of Compile's further arguments. Each function that is given to a Planner,
/// other than the plan's hash, takes the first so many of them after its own input. Like a pass, it
/// may be a callable, an object with a method `Run`, or a pointer to one.
template <typename Spec, typename Ir, typename Plan, typename... Extras>
class Planner {
 public:
  /// `lower(const Spec&)` gives the Ir. `emit` gives the Plan, and may take the Ir in any way.
  template <typename Lower, typename Emit>
  Planner(Lower lower, PassManager<Ir, Extras...> passes, Emit emit)
      : lower_([lower = std::move(lower)](const Spec& spec,
                                          detail::Lent<Extras>... extras) mutable -> Ir {
          return detail::Invoke(lower, spec, extras...);
        }),
        passes_(std::move(passes)),
        emit_([emit = std::move(emit)](Ir& ir, detail::Lent<Extras>... extras) mutable -> Plan {
          return detail::Invoke(emit, std::move(ir), extras...);
        }) {}

  /// The name of its compiles. The default is "plan".
  Planner& SetName(Name name) {
    name_ = name;
    return *this;
  }

  /// `count(const Plan&)` gives each participant's number of instructions: a sequence of counts,
  /// for participants 0, 1 and so on, or a map from participant to count. A participant is a world
  /// rank, or a string.
  template <typename Count>
  Planner& SetInstructionCounts(Count count) {
    return SetInstructionCounts(std::move(count), OwnLabel());
  }

  /// For participants of any type. `label(participant)` names each for people, and no two alike.
  template <typename Count, typename Label>
  Planner& SetInstructionCounts(Count count, Label label) {
    return SetInstructionCounts(std::move(count), std::move(label), OwnRank());
  }

  /// `rank(participant)` gives the world rank that executes its part, or an optional one. Only with
  /// it can reports say which participants are missing.
  template <typename Count, typename Label, typename Rank>
  Planner& SetInstructionCounts(Count count, Label label, Rank rank) {
    count_ = [count = std::move(count), label = std::move(label), rank = std::move(rank)](
                 const Plan& plan, CompileTimer& compile, detail::Lent<Extras>... extras) mutable {
      const auto set = [&](const auto& participant, std::int64_t instructions) {
        compile.SetParticipant(detail::Invoke(label, participant, extras...), instructions,
                               detail::Invoke(rank, participant, extras...));
      };
      [[maybe_unused]] std::int64_t next = 0;
      for (const auto& item : detail::Invoke(count, plan, extras...)) {
        if constexpr (std::is_integral_v<std::decay_t<decltype(item)>>) {
          set(next++, static_cast<std::int64_t>(item));
        } else {
          const auto& [participant, instructions] = item;
          set(participant, static_cast<std::int64_t>(instructions));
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
  CompileResult<Plan> Compile(const Spec& spec, detail::Lent<Extras>... extras) const {
    CompileTimer compile(name_);
    detail::PassRunner<Ir, Extras...> runner(passes_, &compile);
    Ir ir = runner.Lower("lower", [&] { return lower_(spec, extras...); });
    if (!runner.Run(ir, 0, extras...)) {
      if constexpr (std::is_default_constructible_v<Plan>) {
        return {Plan(), compile.Finish()};
      } else {
        detail::ThrowCompileFailed(compile.Finish());
      }
    }
    Plan plan = [&] {
      const PassTimer stage = compile.Stage("emit");
      stage.RecordIr({runner.size(), {}, {}});
      return emit_(ir, extras...);
    }();
    if (count_) count_(plan, compile, extras...);
    if (hash_) compile.SetPlanHash(hash_(plan));
    return {std::move(plan), compile.Finish()};
  }

 private:
  template <typename T>
  static constexpr bool kIsRank = std::is_enum_v<T> || std::is_constructible_v<std::int64_t, T>;

  struct OwnLabel {
    template <typename T>
    std::string_view operator()([[maybe_unused]] const T& participant) const {
      if constexpr (kIsRank<T>) {
        return {};
      } else {
        static_assert(std::is_convertible_v<const T&, std::string_view>,
                      "for such participants, give SetInstructionCounts a function for labels");
        return participant;
      }
    }
  };

  struct OwnRank {
    template <typename T>
    std::optional<std::int64_t> operator()([[maybe_unused]] const T& participant) const {
      if constexpr (kIsRank<T>) {
        return static_cast<std::int64_t>(participant);
      } else {
        return std::nullopt;
      }
    }
  };

  Name name_ = "plan";
  detail::Callback<Ir(const Spec&, detail::Lent<Extras>...)> lower_;
  PassManager<Ir, Extras...> passes_;
  detail::Callback<Plan(Ir&, detail::Lent<Extras>...)> emit_;
  detail::Callback<void(const Plan&, CompileTimer&, detail::Lent<Extras>...)> count_;
  detail::Callback<std::uint64_t(const Plan&)> hash_;
};

}  // namespace rankscope
