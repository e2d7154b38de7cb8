#pragma once

#include <cstdint>

namespace rankscope::internal {

/// 64 bits that differ between calls, processes and hosts. Never blocks or fails.
std::uint64_t RandomBits() noexcept;

}  // namespace rankscope::internal
