#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace rankscope::internal {

/// Decides how long the shipper sleeps.
///
/// Recording makes no system call, so nothing wakes the shipper: a ring must hold all that is
/// recorded during one pause. But each wake-up costs the host up to 100 us in a virtual machine.
/// So a process gets frequent looks while it is new or busy, and for a minute after a burst.
class Pacer {
 public:
  explicit Pacer(std::int64_t now_ns) noexcept : started_ns_(now_ns), drained_ns_(now_ns) {}

  /// `fullest_ring` is from 0 to 1, as the drain at `now_ns` found it.
  std::int64_t PauseNs(std::int64_t now_ns, double fullest_ring) noexcept {
    const auto since_ns = static_cast<double>(now_ns - drained_ns_);
    drained_ns_ = now_ns;
    if (fullest_ring > 0.25) {
      wary_until_ns_ = now_ns + 60 * kSecondNs;
      pause_ns_ = kShortestNs;
      return 0;
    }
    const std::int64_t longest_ns =
        now_ns < wary_until_ns_ ? kWaryNs
                                : std::clamp((now_ns - started_ns_) / 4, kWaryNs, kLongestNs);
    // Aim to find the busiest ring a sixteenth full, which leaves room for a late wake-up.
    // Speed up at once, and slow down by degrees.
    const double aim_ns = since_ns / (16 * std::max(fullest_ring, 1e-9));
    const double next_ns = std::min(aim_ns, static_cast<double>(std::max(2 * pause_ns_, kWaryNs)));
    return pause_ns_ = std::clamp(static_cast<std::int64_t>(next_ns), kShortestNs, longest_ns);
  }

  static constexpr std::int64_t kShortestNs = 200'000;
  static constexpr std::int64_t kWaryNs = 2 * kMillisecondNs;
  static constexpr std::int64_t kLongestNs = 64 * kMillisecondNs;

 private:
  std::int64_t started_ns_;
  std::int64_t drained_ns_;
  std::int64_t wary_until_ns_ = 0;
  std::int64_t pause_ns_ = kShortestNs;
};

}  // namespace rankscope::internal
