#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "rankscope/export.h"

namespace rankscope::internal {

/// Every reason for which a process drops a row. docs/data-loss.md gives each one's remedy.
#define RANKSCOPE_DROP_REASONS(X)            \
  X(kRingFull, ring_full)                    \
  X(kBufferFull, buffer_full)                \
  X(kTooDeep, too_deep)                      \
  X(kNoRing, no_ring)                        \
  X(kTooManyOperations, too_many_operations) \
  X(kTooManyCalls, too_many_calls)           \
  X(kTooManyPasses, too_many_passes)         \
  X(kGpuPoolExhausted, gpu_pool_exhausted)   \
  X(kGpuCapture, gpu_capture)                \
  X(kGpuGroupTooLarge, gpu_group_too_large)  \
  X(kGpuLaunchUnseen, gpu_launch_unseen)     \
  X(kGpuError, gpu_error)                    \
  X(kGpuUnavailable, gpu_unavailable)

#define RANKSCOPE_DROP_ID(id, name) id,
#define RANKSCOPE_DROP_NAME(id, name) std::string_view(#name),
enum class Drop : std::uint8_t { RANKSCOPE_DROP_REASONS(RANKSCOPE_DROP_ID) };
inline constexpr std::array kDropNames = {RANKSCOPE_DROP_REASONS(RANKSCOPE_DROP_NAME)};

using DropCounts = std::array<std::uint64_t, kDropNames.size()>;

/// Counts rows as recorded and dropped. Any thread; lock-free.
RANKSCOPE_API void CountDrop(Drop reason, std::uint64_t rows = 1) noexcept;

/// All that CountDrop has counted in this process.
DropCounts CountedDrops() noexcept;

}  // namespace rankscope::internal
