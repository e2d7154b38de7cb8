#pragma once

#include <cstdint>
#include <string>

#include "rankscope/export.h"

namespace rankscope::internal {

/// The time of every row: the monotonic clock, plus one offset to Unix time that is fixed when
/// first used. It never steps.
RANKSCOPE_API std::int64_t NowNs() noexcept;

/// That offset: `NowNs()` less the monotonic clock.
std::int64_t UnixOffsetNs() noexcept;

/// For recovery: takes a dead process's offset.
void SetUnixOffsetNs(std::int64_t offset_ns) noexcept;

/// A name that two processes share only if they read the same monotonic clock: the kernel's boot
/// id, and the shift of their time namespace if it has one. Empty where that cannot be told.
std::string MonotonicClockId();

inline constexpr std::int64_t kMillisecondNs = 1'000'000;
inline constexpr std::int64_t kSecondNs = 1'000'000'000;

}  // namespace rankscope::internal
