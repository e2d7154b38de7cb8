#pragma once

#include <cstdint>

namespace rankscope::internal {

/// The NowNs of Ticks just read, at a tenth of its cost. It is true to some tens of nanoseconds,
/// and may go back by as much.
std::int64_t TicksToNs(std::uint64_t ticks) noexcept;

/// How a CompileTimer made from now on tells the time. Only tests change it.
extern std::int64_t (*compile_clock)(std::uint64_t ticks) noexcept;

}  // namespace rankscope::internal
