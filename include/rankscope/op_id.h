#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rankscope/export.h"

namespace rankscope {

/// Identifies one operation across processes: an integer or a UUID. Trivially copyable.
class RANKSCOPE_API OpId {
 public:
  /// Room for the longest text, a UUID's.
  using TextBuffer = std::array<char, 36>;

  /// No operation.
  constexpr OpId() noexcept = default;
  constexpr explicit OpId(std::uint64_t number) noexcept : low_(number), form_(Form::kNumber) {}

  static OpId FromUuid(const std::array<std::uint8_t, 16>& bytes) noexcept;

  /// A new version 4 UUID.
  static OpId Random() noexcept;

  /// Reads decimal digits or a UUID (8-4-4-4-12, either case). Anything else gives nullopt.
  static std::optional<OpId> Parse(std::string_view text) noexcept;

  constexpr bool empty() const noexcept { return form_ == Form::kNone; }

  /// The text of the `op` column: decimal, or a lower-case UUID. Empty for no operation.
  std::string ToString() const;

  /// The same text without allocating. The result points into `buffer`.
  std::string_view Format(TextBuffer& buffer) const noexcept;

  friend constexpr bool operator==(const OpId& a, const OpId& b) noexcept {
    return a.high_ == b.high_ && a.low_ == b.low_ && a.form_ == b.form_;
  }
  friend constexpr bool operator!=(const OpId& a, const OpId& b) noexcept { return !(a == b); }

 private:
  enum class Form : std::uint64_t { kNone, kNumber, kUuid };

  std::uint64_t high_ = 0;
  std::uint64_t low_ = 0;
  Form form_ = Form::kNone;
};

}  // namespace rankscope
