#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/detail/callback.h"
#include "rankscope/name.h"

namespace rankscope {

/// A list of passes over an `Ir`, run in order.
///
/// A pass is called with `(Ir&)` or `(Ir&, PassTimer&)`, and returns nothing or a bool. One that
/// returns false or calls PassTimer::Fail stops the pipeline. An exception goes on to the caller.
/// Copies of a manager share its pass objects. Threads may run it at once if its passes allow that.
template <typename Ir>
class PassManager {
 public:
  PassManager() : PassManager("passes") {}

  /// `name` is the compile's name under RunTimed, and the pipeline's when nested.
  explicit PassManager(Name name) : name_(name) {}

  /// Appends a callable, an object with a method `Run`, a pointer to one, or another PassManager.
  template <typename Pass>
  PassManager& Add(Name name, Pass pass) {
    Entry entry{name, {}, {}};
    if constexpr (std::is_same_v<Pass, PassManager>) {
      lends_timer_ = lends_timer_ || pass.lends_timer_;
      entry.nested.push_back(std::move(pass));
    } else {
      using Object = decltype(detail::Pointee(pass));
      if (!std::is_invocable_v<Object, Ir&> && !std::is_invocable_v<CallRun, Object, Ir&>) {
        lends_timer_ = true;
      }
      entry.run = [pass = std::move(pass)](Ir& ir, PassTimer& timer) mutable {
        Invoke(detail::Pointee(pass), ir, timer);
      };
    }
    entries_.push_back(std::move(entry));
    return *this;
  }

  /// The same, for an object with a method `name`.
  template <typename Pass>
  PassManager& Add(Pass pass) {
    const Name name = detail::Pointee(pass).name();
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
  bool Run(Ir& ir) const { return detail::PassRunner<Ir>(*this, nullptr).Run(ir); }

  /// Runs the passes as one compile, and returns their tree in pre-order.
  std::vector<PassTiming> RunTimed(Ir& ir) const {
    CompileTimer compile(name_, /*shared=*/lends_timer_);
    Run(ir, compile);
    return compile.Finish().passes;
  }

  /// Runs the passes as a part of `compile`. `place` is as in CompileTimer::Pass.
  bool Run(Ir& ir, CompileTimer& compile, std::uint32_t place = __builtin_LINE()) const {
    detail::PassRunner<Ir> runner(*this, &compile);
    runner.Measure(ir);
    return runner.Run(ir, place);
  }

  Name name() const noexcept { return name_; }

 private:
  friend class detail::PassRunner<Ir>;

  struct Entry {
    Name name;
    detail::Callback<void(Ir&, PassTimer&)> run;
    std::vector<PassManager> nested;  // At most one: a vector may hold an incomplete type.
  };

  struct CallRun {
    template <typename Pass, typename... Arguments>
    auto operator()(Pass& pass, Arguments&... arguments) const -> decltype(pass.Run(arguments...)) {
      return pass.Run(arguments...);
    }
  };

  template <typename Pass>
  static void Invoke(Pass& pass, Ir& ir, PassTimer& timer) {
    const CallRun method;
    if constexpr (std::is_invocable_v<Pass&, Ir&>) {
      Check(timer, pass, ir);
    } else if constexpr (std::is_invocable_v<CallRun, Pass&, Ir&>) {
      Check(timer, method, pass, ir);
    } else if constexpr (std::is_invocable_v<Pass&, Ir&, PassTimer&>) {
      Check(timer, pass, ir, timer);
    } else {
      static_assert(std::is_invocable_v<CallRun, Pass&, Ir&, PassTimer&>,
                    "a pass, or its method Run, must take (Ir&) or (Ir&, PassTimer&)");
      Check(timer, method, pass, ir, timer);
    }
  }

  template <typename Function, typename... Arguments>
  static void Check(PassTimer& timer, Function& function, Arguments&... arguments) {
    using Result = decltype(function(arguments...));
    if constexpr (std::is_void_v<Result>) {
      function(arguments...);
    } else {
      static_assert(std::is_same_v<Result, bool>, "a pass returns void, or false for a failure");
      if (!function(arguments...)) timer.Fail();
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
template <typename Ir>
class PassRunner {
 public:
  /// Nothing is measured if `compile` is null.
  PassRunner(const PassManager<Ir>& passes, CompileTimer* compile)
      : passes_(passes), compile_(compile), size_of_(&passes.size_), hash_of_(&passes.hash_) {}

  /// Calls the hooks, and says what has changed since the last call.
  IrChange Measure(const Ir& ir) {
    IrChange change{size_, {}, {}};
    if (compile_ == nullptr) return change;
    if (*size_of_) change.size_after = size_ = (*size_of_)(ir);
    if (*hash_of_) change.hash = (*hash_of_)(ir);
    return change;
  }

  bool Run(Ir& ir, std::uint32_t call = 0) {
    std::uint64_t place = std::uint64_t{call} << 32;
    for (const auto& entry : passes_.entries_) {
      const bool nested = !entry.nested.empty();
      PassRun run;
      {
        PassTimer timer(compile_, entry.name, nested ? PassKind::kPipeline : PassKind::kPass,
                        place++, nullptr);
        if (!nested) {
          entry.run(ir, timer);
        } else if (!Nested(entry.nested.front(), ir).Run(ir)) {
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
  PassRunner Nested(const PassManager<Ir>& passes, const Ir& ir) const {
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

  const PassManager<Ir>& passes_;
  CompileTimer* compile_;
  const Callback<std::int64_t(const Ir&)>* size_of_;
  const Callback<std::uint64_t(const Ir&)>* hash_of_;
  std::optional<std::int64_t> size_;
};

}  // namespace detail
}  // namespace rankscope
