#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rankscope::internal {

/// A hash as it is written everywhere: 16 hex digits, or nothing for none.
class HashText {
 public:
  explicit HashText(std::optional<std::uint64_t> hash) noexcept : size_(hash ? kDigits : 0) {
    if (!hash) return;
    for (std::size_t i = 0; i < kDigits; ++i) {
      digits_[kDigits - 1 - i] = "0123456789abcdef"[(*hash >> (4 * i)) & 15];
    }
  }

  std::string_view view() const noexcept { return {digits_, size_}; }

 private:
  static constexpr std::size_t kDigits = 16;

  char digits_[kDigits] = {};
  std::size_t size_;
};

}  // namespace rankscope::internal
