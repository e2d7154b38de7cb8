#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "base/clock.h"

namespace rankscope::monitor {

/// Turns the readings of a cumulative counter into rates.
///
/// A step backwards is always a reset and never a wrap: sysfs does not give a counter's width,
/// and a wrong guess would show as a burst of gigabytes.
class ByteCounter {
 public:
  /// Bytes a second since the reading before. Null for the first, and across a reset.
  std::optional<double> Update(std::int64_t bytes, std::int64_t now_ns) {
    const std::int64_t before = std::exchange(bytes_, bytes);
    const std::int64_t elapsed_ns = now_ns - std::exchange(time_ns_, now_ns);
    if (before < 0 || elapsed_ns <= 0) return std::nullopt;
    if (bytes < before) {
      before_zero_ = bytes == 0 ? before : 0;
      return std::nullopt;
    }
    // Some drivers read 0 while a link is reconfigured, and then go on from where they were.
    if (before_zero_ > 0 && bytes > 0 && bytes >= std::exchange(before_zero_, 0)) {
      return std::nullopt;
    }
    return static_cast<double>(bytes - before) * internal::kSecondNs /
           static_cast<double>(elapsed_ns);
  }

 private:
  std::int64_t bytes_ = -1;
  std::int64_t time_ns_ = 0;
  std::int64_t before_zero_ = 0;
};

}  // namespace rankscope::monitor
