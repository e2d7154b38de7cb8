#include "record/polling.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/clock.h"

namespace rankscope::internal {
namespace {

/// Reading the CPU time is a system call, which a stream of short loops should seldom pay for.
constexpr std::int64_t kCpuReadEveryNs = 200'000;

/// Interrupts, context switches and MPI's own housekeeping are charged to the thread too. So a loop
/// may compute for a tenth of the time that it has waited, and for at most 10 ms at once.
constexpr std::int64_t kWaitPerSlack = 10;
constexpr std::int64_t kMostSlackNs = 10 * kMillisecondNs;

}  // namespace

bool Polling::Computed(std::int64_t now_ns) noexcept {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  cpu_read_ns_ = now_ns;
  const std::int64_t before_ns = std::exchange(cpu_ns_, time.tv_sec * kSecondNs + time.tv_nsec);
  if (before_ns == 0) return true;
  slack_ns_ -= std::max<std::int64_t>(0, cpu_ns_ - before_ns - kWorkNs);
  return slack_ns_ < 0;
}

std::int64_t Polling::Poll(std::int64_t now_ns) noexcept {
  std::int64_t gap_ns = now_ns - std::exchange(last_ns_, now_ns);
  if (!std::exchange(looping_, true)) {
    gap_ns = cpu_ns_ = slack_ns_ = 0;
    since_ns_ = now_ns;
  } else if (gap_ns <= kWorkNs) {
    if (cpu_ns_ != 0) cpu_ns_ += gap_ns;
  } else if (Computed(now_ns)) {
    gap_ns = slack_ns_ = 0;
    since_ns_ = now_ns;
  }
  if (cpu_ns_ == 0 && now_ns - cpu_read_ns_ > kCpuReadEveryNs) Computed(now_ns);
  waited_ns_ += gap_ns;
  slack_ns_ = std::min(kMostSlackNs, slack_ns_ + gap_ns / kWaitPerSlack);
  return gap_ns;
}

std::int64_t Polling::Collect(std::int64_t now_ns, std::int64_t mark, bool by_test) noexcept {
  const bool with_the_last = !looping_ && now_ns - last_ns_ <= kWorkNs;
  if (looping_ && by_test) Poll(now_ns);
  if (!with_the_last) given_from_ns_ = std::exchange(given_to_ns_, waited_ns_);
  looping_ = false;
  last_ns_ = now_ns;
  return std::max<std::int64_t>(0, given_to_ns_ - std::max(given_from_ns_, mark));
}

}  // namespace rankscope::internal
