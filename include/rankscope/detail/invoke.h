#pragma once

// Finds how to call a user's pass, stage or hook, which may leave out arguments that it ignores.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "rankscope/detail/callback.h"

namespace rankscope::detail {

/// How an extra argument is handed on. It is never copied or moved, since many functions get it.
template <typename T>
using Lent = std::conditional_t<std::is_lvalue_reference_v<T>, T, const std::decay_t<T>&>;

/// Calls the object itself, or else its method Run.
class CallOrRun {
  template <typename Object, typename... Arguments>
  static auto Call(int /*preferred*/, Object& object, Arguments&&... arguments)
      -> decltype(object(std::forward<Arguments>(arguments)...)) {
    return object(std::forward<Arguments>(arguments)...);
  }

  template <typename Object, typename... Arguments>
  static auto Call(long /*fallback*/, Object& object, Arguments&&... arguments)
      -> decltype(object.Run(std::forward<Arguments>(arguments)...)) {
    return object.Run(std::forward<Arguments>(arguments)...);
  }

 public:
  template <typename Object, typename... Arguments>
  auto operator()(Object& object, Arguments&&... arguments) const
      -> decltype(Call(0, object, std::forward<Arguments>(arguments)...)) {
    return Call(0, object, std::forward<Arguments>(arguments)...);
  }
};

/// The arguments that a function takes: a head, some of the extras, and perhaps a tail.
struct Form {
  bool found = false;
  bool other_head = false;
  std::size_t extras = 0;
  bool tail = false;
};

/// The ways to call an `Object&` with a `Head`, or failing that an `OtherHead`, then the first so
/// many of `Extras`, which is a tuple, and perhaps a `Tail`, unless that is void.
///
/// It tries no further form once one fits, since trying can be an error in a generic lambda's body.
template <typename Object, typename Head, typename OtherHead, typename Extras, typename Tail = void>
class Forms {
  template <typename... Rest>
  static constexpr Form Try(std::size_t extras, bool tail) {
    if constexpr (std::is_invocable_v<CallOrRun, Object&, Head, Rest...>) {
      return {true, false, extras, tail};
    } else {
      return {std::is_invocable_v<CallOrRun, Object&, OtherHead, Rest...>, true, extras, tail};
    }
  }

  template <std::size_t... kIndex>
  static constexpr Form Find(std::index_sequence<kIndex...> /*taken*/) {
    constexpr std::size_t kCount = sizeof...(kIndex);
    constexpr Form kForm = [] {
      constexpr Form kPlain = Try<std::tuple_element_t<kIndex, Extras>...>(kCount, false);
      if constexpr (kPlain.found || std::is_void_v<Tail>) {
        return kPlain;
      } else {
        return Try<std::tuple_element_t<kIndex, Extras>..., Tail>(kCount, true);
      }
    }();
    if constexpr (kForm.found || kCount == 0) {
      return kForm;
    } else {
      return Find(std::make_index_sequence<kCount - 1>());
    }
  }

 public:
  /// The form that takes the most extras.
  static constexpr Form Best() {
    return Find(std::make_index_sequence<std::tuple_size_v<Extras>>());
  }
};

template <typename Function, typename Tuple, std::size_t... kIndex>
decltype(auto) Apply(const Function& function, [[maybe_unused]] const Tuple& values,
                     std::index_sequence<kIndex...> /*taken*/) {
  return function(std::get<kIndex>(values)...);
}

/// Calls `function` with the first `kCount` of `values`.
template <std::size_t kCount, typename Function, typename... Values>
decltype(auto) WithFirst(const Function& function, Values&... values) {
  return detail::Apply(function, std::tie(values...), std::make_index_sequence<kCount>());
}

/// Calls a stage or hook with `head`, and with as many of `extras` as it takes. It gets `head` as
/// an lvalue if it takes no rvalue.
template <typename Function, typename Head, typename... Extras>
decltype(auto) Invoke(Function& function, Head&& head, Extras&... extras) {
  auto& object = detail::Pointee(function);
  constexpr Form kForm = Forms<decltype(object), Head&&, Head&, std::tuple<Extras&...>>::Best();
  static_assert(kForm.found,
                "a planner's function, or its method Run, must take its input and then the first "
                "so many of the planner's extra arguments");
  using Given = std::conditional_t<kForm.other_head, Head&, Head&&>;
  const auto call = [&](auto&... taken) -> decltype(auto) {
    return CallOrRun()(object, static_cast<Given>(head), taken...);
  };
  return detail::WithFirst<kForm.extras>(call, extras...);
}

}  // namespace rankscope::detail
