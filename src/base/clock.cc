#include "base/clock.h"

#include <atomic>
#include <ctime>

namespace rankscope::internal {
namespace {

std::int64_t Read(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecondNs + time.tv_nsec;
}

std::atomic<std::int64_t> unix_offset_ns{0};

}  // namespace

std::int64_t NowNs() noexcept {
  std::int64_t offset = unix_offset_ns.load(std::memory_order_relaxed);
  if (offset == 0) {
    const std::int64_t measured = (Read(CLOCK_REALTIME) - Read(CLOCK_MONOTONIC)) | 1;
    if (unix_offset_ns.compare_exchange_strong(offset, measured)) offset = measured;
  }
  return Read(CLOCK_MONOTONIC) + offset;
}

}  // namespace rankscope::internal
