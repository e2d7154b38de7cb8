#include "record/drops.h"

#include <atomic>

namespace rankscope::internal {
namespace {

std::array<std::atomic<std::uint64_t>, kDropNames.size()> counts;

}  // namespace

void CountDrop(Drop reason, std::uint64_t rows) noexcept {
  counts[static_cast<std::size_t>(reason)].fetch_add(rows, std::memory_order_relaxed);
}

DropCounts CountedDrops() noexcept {
  DropCounts result{};
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = counts[i].load(std::memory_order_relaxed);
  }
  return result;
}

}  // namespace rankscope::internal
