#include <gtest/gtest.h>

#include "monitor/sampler.h"
#include "monitor/sources/backoff.h"

namespace rankscope::monitor {
namespace {

/// In microseconds, with a tick at 0 and every 10,000 after it.
std::int64_t Next(std::int64_t began, std::int64_t ended) {
  using std::chrono::microseconds;
  const Clock::time_point zero;
  const auto next =
      NextTick(zero, microseconds(10'000), zero + microseconds(began), zero + microseconds(ended));
  return std::chrono::duration_cast<microseconds>(next - zero).count();
}

TEST(NextTick, LatenessDoesNotAddUp) {
  EXPECT_EQ(Next(0, 100), 10'000);
  EXPECT_EQ(Next(3'000, 4'000), 10'000);
}

TEST(NextTick, MissedTicksAreSkipped) { EXPECT_EQ(Next(72'000, 72'100), 80'000); }

TEST(NextTick, TwoReadingsAreNeverBackToBack) { EXPECT_EQ(Next(9'900, 9'950), 20'000); }

TEST(NextTick, SlowSourceRestsAsLongAsItWorkedUpToASecond) {
  EXPECT_EQ(Next(0, 42'000), 90'000);
  EXPECT_EQ(Next(0, 120'005'000), 121'010'000);
}

TEST(Backoff, DoublesUpToALimitAndStartsOver) {
  Backoff backoff;
  for (const std::int64_t ms : {500, 1000, 2000, 4000, 8000, 16000, 16000}) {
    backoff.Failed(0);
    EXPECT_FALSE(backoff.Due(ms * internal::kMillisecondNs - 1));
    EXPECT_TRUE(backoff.Due(ms * internal::kMillisecondNs));
  }
  backoff.Succeeded();
  EXPECT_TRUE(backoff.Due(0));
}

}  // namespace
}  // namespace rankscope::monitor
