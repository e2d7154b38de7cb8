#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <utility>

#include "compile/clock.h"

namespace rankscope::test {

/// In these tests a compile's time moves only when the test says so.
class FakeClockTest : public testing::Test {
 protected:
  static constexpr std::int64_t kStartNs = 1000;

  FakeClockTest() { now_ns_ = kStartNs; }
  ~FakeClockTest() override { internal::compile_clock = real_; }

  static void Spend(std::int64_t ns) { now_ns_ += ns; }

 private:
  static std::int64_t Now(std::uint64_t /*ticks*/) noexcept { return now_ns_; }

  static inline std::atomic<std::int64_t> now_ns_{0};
  decltype(internal::compile_clock) real_ = std::exchange(internal::compile_clock, Now);
};

}  // namespace rankscope::test
