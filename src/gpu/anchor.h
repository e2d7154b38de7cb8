#pragma once

#include <cstdint>
#include <optional>

#include "gpu/driver.h"

namespace rankscope::internal::gpu {

/// Places one context's events on the host's clock.
///
/// It records an event on a private stream between two readings of that clock, and measures other
/// events from it. The two clocks drift and the driver's milliseconds are a float, so the anchor is
/// renewed every second. One thread uses it, with the context current and capture relaxed.
class Anchor {
 public:
  /// When a complete event was reached. Null while no anchor could be taken.
  std::optional<std::int64_t> Place(const Driver& driver, CUevent event) noexcept;

  /// How far off Place's answers may be.
  std::int64_t UncertaintyNs(std::int64_t now_ns) const noexcept;

  /// The context must still exist.
  void Destroy(const Driver& driver) noexcept;

 private:
  void Renew(const Driver& driver) noexcept;
  bool CreateHandles(const Driver& driver) noexcept;
  bool CollectTrial(const Driver& driver, std::int64_t deadline_ns) noexcept;
  std::optional<std::int64_t> OffsetNs(const Driver& driver, CUevent event) const noexcept;

  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  std::optional<std::int64_t> time_ns_;  // Of event_.
  std::int64_t half_width_ns_ = 0;
  bool outdated_ = false;  // Any new anchor is better.

  CUevent trial_ = nullptr;
  std::optional<std::int64_t> trial_recorded_ns_;  // Set while trial_ is on its way.
  std::int64_t next_renewal_ns_ = 0;
};

}  // namespace rankscope::internal::gpu
