#pragma once

// The shared values behind Counter, Gauge and WaitCounter. Cells are never freed.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>

#include "rankscope/name.h"
#include "rankscope/snapshot.h"
#include "record/box.h"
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
  void Set(double latest) noexcept {
    value.store(latest, std::memory_order_relaxed);
    set.store(true, std::memory_order_release);
  }

  std::atomic<double> value{0};
  std::atomic<bool> set{false};
  /// Its double in the black box. It is not there itself, since a fork's child keeps the value.
  GaugeCell* boxed = nullptr;
};

struct WaitCell {
  WaitTotals Read() const noexcept;

  std::atomic<std::uint64_t> calls{0};
  std::atomic<std::uint64_t> total_ns{0};
  std::atomic<std::uint64_t> max_ns{0};
  std::atomic<std::uint64_t> errors{0};
};

/// The cells of one kind, by name. Lock-free.
template <typename Cell, Boxed kKind>
class CellTable {
 public:
  Cell* Get(Name name) noexcept {
    std::atomic<Node*>& place = by_name_[name.id()];
    Node* node = place.load(std::memory_order_acquire);
    if (node != nullptr) return node->cell;
    std::unique_ptr<Node> fresh(new (std::nothrow) Node{NewCell(), name, nullptr});
    if (!fresh || fresh->cell == nullptr) return &out_of_memory_;
    if (!place.compare_exchange_strong(node, fresh.get(), std::memory_order_acq_rel)) {
      if (!InBox(fresh->cell)) delete fresh->cell;
      return node->cell;
    }
    List(name, *fresh->cell);
    return Link(fresh.release());
  }

  /// In the child of a fork: lists the cells so far in its black box.
  void BoxAll() const noexcept { ForEach(List); }

  /// For recovery: a dead process's cell, for ForEach.
  void Revive(Name name, void* cell) {
    if (by_name_[name.id()] != nullptr) return;
    by_name_[name.id()] = new Node{static_cast<Cell*>(cell), name, nullptr};
    Link(by_name_[name.id()]);
  }

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (Node* node = first_.load(std::memory_order_acquire); node != nullptr; node = node->next) {
      visit(node->name, *node->cell);
    }
  }

  std::size_t Bytes() const noexcept {
    std::size_t bytes = 0;
    ForEach([&](Name, const Cell&) { bytes += sizeof(Node) + sizeof(Cell); });
    return bytes;
  }

 private:
  struct Node {
    Cell* cell;
    Name name;
    Node* next;
  };

  static Cell* NewCell() noexcept {
    if constexpr (kKind == Boxed::kGauge) {
      return new (std::nothrow) Cell{{0}, {false}, static_cast<Cell*>(TakeFromBox(sizeof(Cell)))};
    } else {
      return NewBoxed<Cell>();
    }
  }

  static void List(Name name, const Cell& cell) noexcept {
    const Cell* boxed = &cell;
    if constexpr (kKind == Boxed::kGauge) {
      boxed = cell.boxed;
      if (const auto value = cell.Read(); value && boxed != nullptr) cell.boxed->Set(*value);
    }
    ListInBox(kKind, name.id(), boxed, sizeof(Cell));
  }

  Cell* Link(Node* node) noexcept {
    node->next = first_.load(std::memory_order_relaxed);
    while (!first_.compare_exchange_weak(node->next, node, std::memory_order_release)) {
    }
    return node->cell;
  }

  Cell out_of_memory_;
  std::array<std::atomic<Node*>, kNameIdLimit> by_name_{};
  std::atomic<Node*> first_{nullptr};
};

extern CellTable<CounterCell, Boxed::kCounter> counter_cells;
extern CellTable<GaugeCell, Boxed::kGauge> gauge_cells;
extern CellTable<WaitCell, Boxed::kWait> wait_cells;

/// In the child of a fork: what was counted so far is the parent's.
void ResetCounts() noexcept;

}  // namespace rankscope::internal
