#pragma once

#include <cstddef>

namespace rankscope::internal {

inline constexpr std::size_t kMinRingBytes = std::size_t{1} << 10;
inline constexpr std::size_t kMaxRingBytes = std::size_t{1} << 30;
inline constexpr std::size_t kMinBufferBytes = std::size_t{64} << 10;
inline constexpr std::size_t kMaxBufferBytes = std::size_t{64} << 30;

}  // namespace rankscope::internal
