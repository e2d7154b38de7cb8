#pragma once

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace rankscope::internal {

/// Saves values to memory, or loads them from it, so that one function describes both directions.
/// Only the same build reads what it saves. Throws std::length_error at the memory's end.
class Archive {
 public:
  enum Direction : bool { kSave, kLoad };

  Archive(Direction direction, char* memory, std::size_t bytes) noexcept
      : loading_(direction), next_(memory), left_(bytes) {}

  bool loading() const noexcept { return loading_; }

  /// Each is plain bytes, or a string or vector of such.
  template <typename... Values>
  void operator()(Values&... values) {
    (Transfer(values), ...);
  }

  /// Transfers the size of a vector whose items are not plain bytes.
  template <typename Vector>
  void Size(Vector& items) {
    std::size_t size = items.size();
    Transfer(size);
    if (size > left_) throw std::length_error(kTooLarge);
    items.resize(size);
  }

 private:
  static constexpr const char* kTooLarge = "too much is open for the black box";

  template <typename Value>
  void Transfer(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      Copy(&value, sizeof(value));
    } else {
      static_assert(std::is_trivially_copyable_v<typename Value::value_type>);
      Size(value);
      if (!value.empty()) Copy(value.data(), value.size() * sizeof(value[0]));
    }
  }

  void Copy(void* value, std::size_t bytes) {
    if (bytes > left_) throw std::length_error(kTooLarge);
    std::memcpy(loading_ ? value : next_, loading_ ? next_ : value, bytes);
    next_ += bytes;
    left_ -= bytes;
  }

  bool loading_;
  char* next_;
  std::size_t left_;
};

}  // namespace rankscope::internal
