#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

namespace rankscope::internal::gpu {

/// A fixed number of items that any thread may take and give back without a lock. An item keeps
/// its contents between uses, and its memory is first touched when it is first taken.
template <typename T, std::uint32_t kCapacity>
class Pool {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  /// The item given back last, else a fresh one, else null.
  T* Take() noexcept {
    std::uint64_t top = top_.load(std::memory_order_acquire);
    while (Number(top) != 0) {
      Cell& cell = At(Number(top) - 1);
      const std::uint64_t below = Stamped(top, cell.below.load(std::memory_order_relaxed));
      if (top_.compare_exchange_weak(top, below, std::memory_order_acquire)) return &cell.item;
    }
    return TakeFresh();
  }

  /// An item that was never used, or null.
  T* TakeFresh() noexcept {
    std::uint32_t index = used_.load(std::memory_order_relaxed);
    while (index < kCapacity) {
      if (used_.compare_exchange_weak(index, index + 1, std::memory_order_relaxed)) {
        return &(new (&storage_[index * sizeof(Cell)]) Cell)->item;
      }
    }
    return nullptr;
  }

  void Give(T* item) noexcept {
    const auto index = static_cast<std::uint32_t>(
        static_cast<std::size_t>(reinterpret_cast<std::byte*>(item) - storage_) / sizeof(Cell));
    std::uint64_t top = top_.load(std::memory_order_relaxed);
    do {
      At(index).below.store(Number(top), std::memory_order_relaxed);
      // Release pairs with the acquire in Take.
    } while (!top_.compare_exchange_weak(top, Stamped(top, index + 1), std::memory_order_release,
                                         std::memory_order_relaxed));
  }

  /// Calls `visit` with each item that was given back. True if that is all that were ever taken.
  /// No other thread may be using the pool.
  template <typename Visitor>
  bool VisitFree(Visitor visit) {
    std::uint32_t count = 0;
    for (std::uint32_t n = Number(top_.load()); n != 0; n = At(n - 1).below.load(), ++count) {
      visit(At(n - 1).item);
    }
    return count == used_.load();
  }

  /// Makes every item fresh again. No other thread may be using the pool.
  void Clear() noexcept {
    top_.store(0);
    used_.store(0);
  }

  std::size_t touched_bytes() const noexcept {
    return used_.load(std::memory_order_relaxed) * sizeof(Cell);
  }

 private:
  struct Cell {
    T item;
    std::atomic<std::uint32_t> below{0};
  };

  // The top of the stack is an item's number, from 1, under a count of changes. The count makes a
  // swap fail if the same item left and came back meanwhile.
  static std::uint32_t Number(std::uint64_t top) { return static_cast<std::uint32_t>(top); }
  static std::uint64_t Stamped(std::uint64_t top, std::uint32_t number) {
    return ((top >> 32) + 1) << 32 | number;
  }

  Cell& At(std::uint32_t index) {
    return *std::launder(reinterpret_cast<Cell*>(&storage_[index * sizeof(Cell)]));
  }

  alignas(64) std::atomic<std::uint64_t> top_{0};
  std::atomic<std::uint32_t> used_{0};
  alignas(64) std::byte storage_[kCapacity * sizeof(Cell)];
};

}  // namespace rankscope::internal::gpu
