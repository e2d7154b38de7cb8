#include "record/drops.h"

#include <atomic>

#include "record/box.h"

namespace rankscope::internal {
namespace {

DropCounters unboxed_drops;

DropCounters& Counters() noexcept {
  BoxHead* box = Box();
  return box != nullptr ? box->drops : unboxed_drops;
}

}  // namespace

void CountDrop(Drop reason, std::uint64_t rows) noexcept {
  Counters()[static_cast<std::size_t>(reason)].fetch_add(rows, std::memory_order_relaxed);
}

DropCounts CountedDrops() noexcept {
  DropCounts result{};
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = Counters()[i].load(std::memory_order_relaxed);
  }
  return result;
}

}  // namespace rankscope::internal
