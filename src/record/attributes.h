#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankscope::internal {

/// An operation's attributes, packed without allocating. The shipper turns them into JSON.
class Attributes {
 public:
  enum class Type : char { kText, kBool, kReal, kSigned, kUnsigned };

  void Clear() noexcept {
    bytes_[0] = 0;
    size_ = 1;
  }

  /// `value` is text, or the bytes of a bool, double, int64_t or uint64_t.
  void Set(std::string_view key, Type type, std::string_view value) noexcept;

  std::string_view packed() const noexcept { return {bytes_.data(), size_}; }

  static std::string ToJson(std::string_view packed);

 private:
  // A flag for "something did not fit", then for each attribute a header, its key and its value.
  std::array<char, 4096> bytes_;
  std::size_t size_ = 0;
};

}  // namespace rankscope::internal
