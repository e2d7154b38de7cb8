#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace rankscope::monitor {

/// Spaces the retries of something that keeps failing: half a second, doubling up to 16.
class Backoff {
 public:
  bool Due(std::int64_t now_ns) const { return now_ns >= retry_ns_; }

  void Failed(std::int64_t now_ns) {
    delay_ns_ = std::clamp(2 * delay_ns_, internal::kSecondNs / 2, 16 * internal::kSecondNs);
    retry_ns_ = now_ns + delay_ns_;
  }

  void Succeeded() { *this = {}; }

 private:
  std::int64_t delay_ns_ = 0;
  std::int64_t retry_ns_ = 0;
};

}  // namespace rankscope::monitor
