#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace rankscope::detail {

template <typename Signature>
class Callback;

/// Like std::function, but it also holds what cannot be copied: copies share the callable.
template <typename Result, typename... Arguments>
class Callback<Result(Arguments...)> {
 public:
  Callback() = default;

  template <typename Function,
            typename = std::enable_if_t<std::is_invocable_r_v<Result, Function&, Arguments...>>>
  Callback(Function function)
      : function_(std::make_shared<Function>(std::move(function))),
        call_([](void* stored, Arguments&&... arguments) -> Result {
          return static_cast<Result>(
              (*static_cast<Function*>(stored))(std::forward<Arguments>(arguments)...));
        }) {}

  explicit operator bool() const noexcept { return function_ != nullptr; }

  Result operator()(Arguments... arguments) const {
    return call_(function_.get(), std::forward<Arguments>(arguments)...);
  }

 private:
  std::shared_ptr<void> function_;
  Result (*call_)(void*, Arguments&&...) = nullptr;
};

template <typename T, typename = void>
inline constexpr bool kPointsToObject = false;
template <typename T>
inline constexpr bool kPointsToObject<T, std::void_t<decltype(*std::declval<T&>())>> =
    std::is_class_v<std::remove_reference_t<decltype(*std::declval<T&>())>>;

/// The object behind a plain or smart pointer, or else the value itself.
template <typename T>
auto& Pointee(T& value) {
  if constexpr (kPointsToObject<T>) {
    return *value;
  } else {
    return value;
  }
}

}  // namespace rankscope::detail
