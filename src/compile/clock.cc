#include "compile/clock.h"

#include <algorithm>
#include <optional>

#include "base/ticks.h"

namespace rankscope::internal {
namespace {

/// Under a millisecond of the TSC. A pass that long does not notice the cost of a refresh.
constexpr std::uint64_t kLongestReach = std::uint64_t{1} << 21;

struct ThreadClock {
  std::optional<TickConverter> converter;
  std::uint64_t first = 0;
  std::uint64_t refreshed = 0;
  std::uint64_t reach = 0;  ///< For how many ticks after a refresh the converter is trusted.
};

thread_local ThreadClock thread_clock;

/// The converter's rate is only as good as its life is long, so a young one is refreshed often.
[[gnu::noinline]] std::int64_t Refresh(ThreadClock& clock) noexcept {
  if (!clock.converter) {
    clock.converter.emplace();
    clock.first = Ticks();
  }
  clock.converter->Refresh();
  clock.refreshed = Ticks();
  clock.reach = std::min((clock.refreshed - clock.first) / 2, kLongestReach);
  return clock.converter->ToNs(clock.refreshed);
}

}  // namespace

std::int64_t TicksToNs(std::uint64_t ticks) noexcept {
  ThreadClock& clock = thread_clock;
  return ticks - clock.refreshed < clock.reach ? clock.converter->ToNs(ticks) : Refresh(clock);
}

std::int64_t (*compile_clock)(std::uint64_t) noexcept = TicksToNs;

}  // namespace rankscope::internal
