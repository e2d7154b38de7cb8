#pragma once

#include <cstdint>

namespace rankscope::internal {

/// Where a CompileTimer made from now on reads the time. Only tests change it.
extern std::int64_t (*compile_clock)() noexcept;

}  // namespace rankscope::internal
