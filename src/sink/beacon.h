#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace rankscope::internal {

/// What one source learns from the collector's beacon.
struct Beacon {
  static std::optional<Beacon> Parse(std::string_view frame, std::uint64_t source) noexcept {
    constexpr std::size_t kHeadBytes = 13;
    constexpr std::size_t kEntryBytes = 16;
    if (frame.size() < kHeadBytes || frame[0] != 2) return std::nullopt;
    Beacon beacon;
    std::memcpy(&beacon.stamp_ns, frame.data() + 1, sizeof(beacon.stamp_ns));
    std::memcpy(&beacon.window_bytes, frame.data() + 9, sizeof(beacon.window_bytes));
    if (beacon.stamp_ns < 0) return std::nullopt;
    for (std::size_t at = kHeadBytes; at + kEntryBytes <= frame.size(); at += kEntryBytes) {
      if (std::memcmp(frame.data() + at, &source, sizeof(source)) == 0) {
        std::memcpy(&beacon.acknowledged, frame.data() + at + 8, sizeof(beacon.acknowledged));
      }
    }
    return beacon;
  }

  std::int64_t stamp_ns = 0;
  std::uint32_t window_bytes = 0;
  std::uint64_t acknowledged = 0;  ///< Zero if the source is not listed.
};

/// The smallest value of the last 10 to 20 seconds. Older ones would pile up the clocks' drift.
class RecentMinimum {
 public:
  void Add(std::int64_t now_ns, std::int64_t value) noexcept {
    Age(now_ns);
    current_ = std::min(current_, value);
  }

  std::optional<std::int64_t> Get(std::int64_t now_ns) noexcept {
    Age(now_ns);
    const std::int64_t least = std::min(current_, previous_);
    return least == kNone ? std::nullopt : std::optional(least);
  }

 private:
  static constexpr std::int64_t kNone = INT64_MAX;

  void Age(std::int64_t now_ns) noexcept {
    const std::int64_t period = now_ns / (10 * kSecondNs);
    if (period == period_) return;
    previous_ = period == period_ + 1 ? current_ : kNone;
    current_ = kNone;
    period_ = period;
  }

  std::int64_t period_ = 0;
  std::int64_t current_ = kNone;
  std::int64_t previous_ = kNone;
};

}  // namespace rankscope::internal
