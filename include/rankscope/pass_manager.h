#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/detail/callback.h"
#include "rankscope/detail/invoke.h"
#include "rankscope/name.h"

namespace rankscope {
namespace detail {

template <typename T>
inline constexpr bool kIsPassManager = false;
template <typename Ir, typename... Extras>
inline constexpr bool kIsPassManager<PassManager<Ir, Extras...>> = true;

}  // namespace detail

/// A list of passes over an `Ir`, run in order. `Extras` are the types of further arguments that a
/// run hands to its passes, such as `const Context&`.
///
/// A pass is called with the IR, then the first so many of the extras, and last a `PassTimer&` if
/// it takes one. It changes an `Ir&` and returns nothing or a bool, or it takes the IR in any way
/// and returns the new one. One that returns false or calls PassTimer::Fail stops the pipeline. An
/// exception goes on to the caller, and leaves an IR that was taken by value moved from.
///
/// Copies of a manager share its pass objects. Threads may run it at once if its passes allow that.
template <typename Ir, typename... Extras>
class PassManager {
 public:
  PassManager() : PassManager("passes") {}

  /// `name` is the compile's name under RunTimed, and the pipeline's when nested.
  explicit PassManager(Name name) : name_(name) {}

  /// From a manager that has only the first so many of the extras.
  template <typename... Fewer, typename = std::enable_if_t<(sizeof...(Fewer) < sizeof...(Extras))>>
  PassManager(const PassManager<Ir, Fewer...>& other)
      : name_(other.name_),
        lends_timer_(other.lends_timer_),
        size_(other.size_),
        hash_(other.hash_) {
    for (const auto& theirs : other.entries_) {
      Entry entry{theirs.name, {}, {theirs.nested.begin(), theirs.nested.end()}};
      entry.run = [run = theirs.run](Ir& ir, PassTimer& timer, detail::Lent<Extras>... extras) {
        detail::WithFirst<sizeof...(Fewer)>([&](auto&... taken) { run(ir, timer, taken...); },
                                            extras...);
      };
      entries_.push_back(std::move(entry));
    }
  }

  /// Appends a callable, an object with a method `Run`, a pointer to one, or another PassManager.
  template <typename Pass>
  PassManager& Add(Name name, Pass pass) {  // NOLINT(performance-unnecessary-value-param): moved
    Entry entry{name, {}, {}};
    if constexpr (detail::kIsPassManager<Pass>) {
      lends_timer_ = lends_timer_ || pass.lends_timer_;
      entry.nested.push_back(std::move(pass));
    } else {
      lends_timer_ = lends_timer_ || FormOf<decltype(detail::Pointee(pass))>().tail;
      entry.run = [pass = std::move(pass)](Ir& ir, PassTimer& timer,
                                           detail::Lent<Extras>... extras) mutable {
        Invoke(detail::Pointee(pass), ir, timer, extras...);
      };
    }
    entries_.push_back(std::move(entry));
    return *this;
  }

  /// The same, for an object with a method `name` or `Name`.
  template <typename Pass>
  PassManager& Add(Pass pass) {
    const Name name = NameOf(detail::Pointee(pass), 0);
    return Add(name, std::move(pass));
  }

  /// `size(const Ir&)` counts the IR, in any unit. It is called between passes, outside their time.
  /// Nested managers inherit it, unless they have their own.
  template <typename Hook>
  PassManager& SetIrSize(Hook size) {
    size_ = std::move(size);
    return *this;
  }

  /// `hash(const Ir&)` gives 64 bits, and is called likewise.
  template <typename Hook>
  PassManager& SetIrHash(Hook hash) {
    hash_ = std::move(hash);
    return *this;
  }

  /// Runs the passes, and measures nothing. False if one failed.
  bool Run(Ir& ir, detail::Lent<Extras>... extras) const {
    return Runner(*this, nullptr).Run(ir, 0, extras...);
  }

  /// Runs the passes as one compile, and returns their tree in pre-order.
  std::vector<PassTiming> RunTimed(Ir& ir, detail::Lent<Extras>... extras) const {
    CompileTimer compile(name_, /*shared=*/lends_timer_);
    Run(ir, compile, extras...);
    return compile.Finish().passes;
  }

  /// Runs the passes as a part of `compile`. `place` is as in CompileTimer::Pass.
  bool Run(Ir& ir, CompileTimer& compile, detail::Lent<Extras>... extras,
           std::uint32_t place = __builtin_LINE()) const {
    Runner runner(*this, &compile);
    runner.Measure(ir);
    return runner.Run(ir, place, extras...);
  }

  Name name() const noexcept { return name_; }

 private:
  using Runner = detail::PassRunner<Ir, Extras...>;
  friend Runner;
  template <typename, typename...>
  friend class PassManager;

  struct Entry {
    Name name;
    detail::Callback<void(Ir&, PassTimer&, detail::Lent<Extras>...)> run;
    std::vector<PassManager> nested;  // At most one: a vector may hold an incomplete type.
  };

  template <typename Pass>
  static auto NameOf(Pass& pass, int /*preferred*/) -> decltype(Name(pass.name())) {
    return pass.name();
  }
  template <typename Pass>
  static Name NameOf(Pass& pass, long /*fallback*/) {
    return pass.Name();
  }

  template <typename Pass>
  static constexpr detail::Form FormOf() {
    return detail::Forms<Pass, Ir&, Ir&&, std::tuple<detail::Lent<Extras>...>, PassTimer&>::Best();
  }

  template <typename Pass>
  static void Invoke(Pass& pass, Ir& ir, PassTimer& timer, detail::Lent<Extras>... extras) {
    static_assert(FormOf<Pass&>().found,
                  "a pass, or its method Run, must take the IR, then the first so many of its "
                  "manager's extra arguments, and last a PassTimer& if it wants one");
    const auto call = [&](auto&... taken) {
      if constexpr (FormOf<Pass&>().tail) {
        Apply(pass, ir, timer, taken..., timer);
      } else {
        Apply(pass, ir, timer, taken...);
      }
    };
    detail::WithFirst<FormOf<Pass&>().extras>(call, extras...);
  }

  template <typename Pass, typename... Rest>
  static void Apply(Pass& pass, Ir& ir, PassTimer& timer, Rest&... rest) {
    const detail::CallOrRun call;
    constexpr bool kBorrows = !FormOf<Pass&>().other_head;
    using Result =
        decltype(call(pass, std::declval<std::conditional_t<kBorrows, Ir&, Ir>>(), rest...));
    if constexpr (kBorrows && std::is_void_v<Result>) {
      call(pass, ir, rest...);
    } else if constexpr (kBorrows && std::is_same_v<Result, bool>) {
      if (!call(pass, ir, rest...)) timer.Fail();
    } else {
      static_assert(std::is_same_v<std::remove_const_t<Result>, Ir>,
                    "a pass returns the new IR by value or, if it takes an Ir&, nothing or a bool");
      static_assert(std::is_move_assignable_v<Ir>, "an IR that passes return must be assignable");
      constexpr bool kTakesRvalue = std::is_invocable_v<detail::CallOrRun, Pass&, Ir, Rest&...>;
      ir = call(pass, static_cast<std::conditional_t<kTakesRvalue, Ir&&, Ir&>>(ir), rest...);
    }
  }

  Name name_;
  std::vector<Entry> entries_;
  bool lends_timer_ = false;  ///< Some pass takes a PassTimer, which it may share with threads.
  detail::Callback<std::int64_t(const Ir&)> size_;
  detail::Callback<std::uint64_t(const Ir&)> hash_;
};

namespace detail {

/// One run of a PassManager. It carries the IR's size from each pass to the next.
template <typename Ir, typename... Extras>
class PassRunner {
 public:
  /// Nothing is measured if `compile` is null.
  PassRunner(const PassManager<Ir, Extras...>& passes, CompileTimer* compile)
      : passes_(passes), compile_(compile), size_of_(&passes.size_), hash_of_(&passes.hash_) {}

  /// Calls the hooks, and says what has changed since the last call.
  IrChange Measure(const Ir& ir) {
    IrChange change{size_, {}, {}};
    if (compile_ == nullptr) return change;
    if (*size_of_) change.size_after = size_ = (*size_of_)(ir);
    if (*hash_of_) change.hash = (*hash_of_)(ir);
    return change;
  }

  bool Run(Ir& ir, std::uint32_t call, Lent<Extras>... extras) {
    std::uint64_t place = std::uint64_t{call} << 32;
    for (const auto& entry : passes_.entries_) {
      const bool nested = !entry.nested.empty();
      PassRun run;
      {
        PassTimer timer(compile_, entry.name, nested ? PassKind::kPipeline : PassKind::kPass,
                        place++, nullptr);
        if (!nested) {
          entry.run(ir, timer, extras...);
        } else if (!Nested(entry.nested.front(), ir).Run(ir, 0, extras...)) {
          timer.Fail();
        }
        if (timer.failed_) return false;  // The IR may be broken, so no hook sees it.
        run = timer.run_;
      }
      if (compile_ != nullptr && (*size_of_ || *hash_of_)) compile_->RecordIr(run, Measure(ir));
    }
    return true;
  }

  /// Times `make()`, which gives the IR, as a stage.
  template <typename Make>
  Ir Lower(Name name, const Make& make) {
    PassRun run;
    Ir ir = [&] {
      const PassTimer timer = compile_->Stage(name);
      run = timer.run_;
      return make();
    }();
    compile_->RecordIr(run, Measure(ir));
    return ir;
  }

  std::optional<std::int64_t> size() const { return size_; }

 private:
  PassRunner Nested(const PassManager<Ir, Extras...>& passes, const Ir& ir) const {
    PassRunner inner(passes, compile_);
    if (!passes.hash_) inner.hash_of_ = hash_of_;
    if (!passes.size_) {
      inner.size_of_ = size_of_;
      inner.size_ = size_;
    } else if (compile_ != nullptr) {
      inner.size_ = passes.size_(ir);
    }
    return inner;
  }

  const PassManager<Ir, Extras...>& passes_;
  CompileTimer* compile_;
  const Callback<std::int64_t(const Ir&)>* size_of_;
  const Callback<std::uint64_t(const Ir&)>* hash_of_;
  std::optional<std::int64_t> size_;
};

}  // namespace detail
}  // namespace rankscope
