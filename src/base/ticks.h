#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace rankscope::internal {

/// Set by the first TickConverter, before anything is recorded.
__attribute__((visibility("hidden"))) extern std::atomic<bool> ticks_are_tsc;

/// Whether FastTicks is right on this machine. Where it is not, scopes take their slow path.
inline bool FastTicksWork() noexcept {
#ifdef __x86_64__
  return ticks_are_tsc.load(std::memory_order_relaxed);
#else
  return true;
#endif
}

inline std::uint64_t FastTicks() noexcept {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return static_cast<std::uint64_t>(NowNs());
#endif
}

/// The cheapest trustworthy time stamp: the TSC where the kernel trusts it too, else NowNs.
inline std::uint64_t Ticks() noexcept {
  return __builtin_expect(FastTicksWork(), true) ? FastTicks()
                                                 : static_cast<std::uint64_t>(NowNs());
}

/// Turns recent ticks into NowNs time.
///
/// It needs no pause to calibrate: the rate is measured over the converter's whole life, and each
/// Refresh takes a new reference point, so an error never spans more than one drain.
class TickConverter {
 public:
  TickConverter() noexcept;
  void Refresh() noexcept;

  std::int64_t ToNs(std::uint64_t ticks) const noexcept {
    return latest_.ns + LengthNs(ticks - latest_.ticks);
  }

  std::int64_t LengthNs(std::uint64_t ticks) const noexcept {
    return static_cast<std::int64_t>(static_cast<double>(static_cast<std::int64_t>(ticks)) *
                                     ns_per_tick_);
  }

 private:
  struct Point {
    std::uint64_t ticks;
    std::int64_t ns;
  };
  static Point Measure() noexcept;

  Point first_{};
  Point latest_{};
  double ns_per_tick_ = 1;
  bool settled_ = false;
};

}  // namespace rankscope::internal
