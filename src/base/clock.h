#pragma once

#include <cstdint>

#include "rankscope/export.h"

namespace rankscope::internal {

/// The time of every row: the monotonic clock, plus one offset to Unix time that is fixed when
/// first used. It never steps.
RANKSCOPE_API std::int64_t NowNs() noexcept;

inline constexpr std::int64_t kMillisecondNs = 1'000'000;
inline constexpr std::int64_t kSecondNs = 1'000'000'000;

}  // namespace rankscope::internal
