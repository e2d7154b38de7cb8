#pragma once

// The shared values behind Counter, Gauge and WaitCounter. Cells are never freed.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>

#include "rankscope/name.h"
#include "rankscope/snapshot.h"
#include "record/names.h"

namespace rankscope::internal {

/// Spread over cache lines, so that threads that add at the same time do not share one. The first
/// threads to count each have a shard to themselves, and so need no locked instruction.
struct CounterCell {
  struct alignas(64) Shard {
    std::atomic<std::uint64_t> value{0};
  };

  std::uint64_t Read() const noexcept;

  static constexpr std::uint32_t kOwnShards = 16;
  static constexpr std::uint32_t kSharedShards = 8;
  std::array<Shard, kOwnShards + kSharedShards> shards;
};

struct GaugeCell {
  std::optional<double> Read() const noexcept;

  std::atomic<double> value{0};
  std::atomic<bool> set{false};
};

struct WaitCell {
  WaitTotals Read() const noexcept;

  std::atomic<std::uint64_t> calls{0};
  std::atomic<std::uint64_t> total_ns{0};
  std::atomic<std::uint64_t> max_ns{0};
  std::atomic<std::uint64_t> errors{0};
};

/// The cells of one kind, by name. Lock-free.
template <typename Cell>
class CellTable {
 public:
  Cell* Get(Name name) noexcept {
    std::atomic<Node*>& place = by_name_[name.id()];
    Node* node = place.load(std::memory_order_acquire);
    if (node != nullptr) return &node->cell;
    auto* fresh = new (std::nothrow) Node{{}, name, nullptr};
    if (fresh == nullptr) return &out_of_memory_;
    if (!place.compare_exchange_strong(node, fresh, std::memory_order_acq_rel)) {
      delete fresh;
      return &node->cell;
    }
    fresh->next = first_.load(std::memory_order_relaxed);
    while (!first_.compare_exchange_weak(fresh->next, fresh, std::memory_order_release)) {
    }
    return &fresh->cell;
  }

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (Node* node = first_.load(std::memory_order_acquire); node != nullptr; node = node->next) {
      visit(node->name, node->cell);
    }
  }

  std::size_t Bytes() const noexcept {
    std::size_t bytes = 0;
    ForEach([&](Name, const Cell&) { bytes += sizeof(Node); });
    return bytes;
  }

 private:
  struct Node {
    Cell cell;
    Name name;
    Node* next;
  };

  Cell out_of_memory_;
  std::array<std::atomic<Node*>, kNameIdLimit> by_name_{};
  std::atomic<Node*> first_{nullptr};
};

extern CellTable<CounterCell> counter_cells;
extern CellTable<GaugeCell> gauge_cells;
extern CellTable<WaitCell> wait_cells;

/// In the child of a fork: what was counted so far is the parent's.
void ResetCounts() noexcept;

}  // namespace rankscope::internal
