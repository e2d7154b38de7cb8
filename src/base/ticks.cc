#include "base/ticks.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rankscope::internal {
namespace {

bool TscIsReliable() noexcept {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  constexpr unsigned kInvariant = 1U << 8;
  if (__get_cpuid(0x80000007, &eax, &ebx, &ecx, &edx) == 0 || (edx & kInvariant) == 0) return false;
  const int file = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                        O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::array<char, 32> text{};
  const ssize_t size = read(file, text.data(), text.size());
  close(file);
  return size > 0 && std::string_view(text.data(), static_cast<std::size_t>(size)) == "tsc\n";
#else
  return false;
#endif
}

std::atomic<bool> clock_chosen{false};

}  // namespace

std::atomic<bool> ticks_are_tsc{false};

TickConverter::TickConverter() noexcept {
  if (!clock_chosen.exchange(true)) ticks_are_tsc.store(TscIsReliable());
  first_ = latest_ = Measure();
}

TickConverter::Point TickConverter::Measure() noexcept {
  if (!ticks_are_tsc.load(std::memory_order_relaxed)) {
    const std::int64_t now = NowNs();
    return {static_cast<std::uint64_t>(now), now};
  }
  // The narrowest of a few brackets, since an interrupt can fall between the two clocks.
  Point best{};
  std::uint64_t narrowest = UINT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::uint64_t before = Ticks();
    const std::int64_t ns = NowNs();
    const std::uint64_t width = Ticks() - before;
    if (width <= narrowest) {
      narrowest = width;
      best = {before + width / 2, ns};
    }
  }
  return best;
}

void TickConverter::Refresh() noexcept {
  latest_ = Measure();
  const auto ticks = static_cast<std::int64_t>(latest_.ticks - first_.ticks);
  const std::int64_t ns = latest_.ns - first_.ns;
  const double rate = ticks > 0 ? static_cast<double>(ns) / static_cast<double>(ticks) : 0;
  // After a suspend or a migration the two clocks no longer share an origin: keep the rate, which
  // is settled after a second, and measure afresh from here.
  if (rate <= 0 || (ns > kSecondNs && settled_ && std::abs(rate / ns_per_tick_ - 1) > 1e-3)) {
    first_ = latest_;
  } else if (!settled_ || ns > kSecondNs) {
    ns_per_tick_ = rate;
    settled_ = ns > kSecondNs;
  }
}

}  // namespace rankscope::internal
