#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "record/box.h"
#include "record/ring.h"

namespace rankscope::internal {

/// Something that is open and may change threads, and so cannot live in a ring. Its holder sets
/// `Start` once, and has `Held` to itself; other threads may read the first, and the second's
/// atomic members. Slots are never freed, and nothing here locks.
template <typename Start, typename Held, std::uint32_t kLimit, Boxed kKind>
class alignas(64) PooledSlot : public Held {
 public:
  /// Null when all are taken. It allocates only when more are taken than ever before.
  [[gnu::always_inline]] static PooledSlot* Take(const Start& start) noexcept {
    PooledSlot* slot = Reuse();
    if (slot == nullptr && (slot = Make()) == nullptr) return nullptr;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kWords; ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const char*>(&start) + 8 * i, 8);
      slot->start_[i].store(word, std::memory_order_release);  // After the last Free's version.
    }
    return slot;
  }

  /// Holder only. Makes it visible to VisitOpen.
  void Open() noexcept {
    place_.Clear();
    SetState(kOpen, kNextUse);
  }

  /// Holder only, after Close: set it before the record is pushed.
  RingPlace& place() noexcept { return place_; }

  /// Holder only. False if it was never opened, or a stopping Recorder or a fork has ended it.
  bool Close() noexcept {
    std::uint64_t version = version_.load(std::memory_order_relaxed);
    return version % kNextUse == kOpen &&
           version_.compare_exchange_strong(version, version - kOpen + kClosing);
  }

  /// Holder only, after Close.
  void Free() noexcept {
    SetState(kIdle, 0);
    if (number_ == 0) return;  // It is from before a fork.
    std::uint64_t top = free_top_.load(std::memory_order_relaxed);
    do {
      next_free_.store(static_cast<std::uint32_t>(top), std::memory_order_relaxed);
    } while (!free_top_.compare_exchange_weak(top, NewTop(top, number_), std::memory_order_release,
                                              std::memory_order_relaxed));
  }

  void CopyStart(void* start) const noexcept {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kWords; ++i) {
      const std::uint64_t word = start_[i].load(std::memory_order_acquire);
      std::memcpy(static_cast<char*>(start) + 8 * i, &word, 8);
    }
  }

  Start start() const noexcept {
    Start start;
    CopyStart(&start);
    return start;
  }

  /// Calls `visit(start, held)`. With `close`, what is visited has ended: its holder will not
  /// record it.
  template <typename Visitor>
  static void VisitOpen(bool close, Visitor visit) {
    ForEach([&](PooledSlot& slot) {
      std::uint64_t version = slot.version_.load();
      if (version % kNextUse != kOpen) return;
      const Start start = slot.start();
      if (close ? slot.version_.compare_exchange_strong(version, version - kOpen + kTaken)
                : slot.version_.load() == version) {
        visit(start, static_cast<const Held&>(slot));
      }
    });
  }

  /// Whether any holder is between Close and Free.
  static bool AnyClosing() noexcept {
    bool any = false;
    ForEach([&](PooledSlot& slot) { any = any || slot.version_.load() % kNextUse == kClosing; });
    return any;
  }

  /// In the child of a fork: what is open is the parent's to record. With `wiped`, the slots in the
  /// black box are all zeros now.
  static void ForgetOpen(bool wiped) noexcept {
    ForEach([&](PooledSlot& slot) {
      if (InBox(&slot)) return;
      slot.SetState(kIdle, 0);
      if (wiped) slot.number_ = 0;
    });
    if (!wiped) return;
    for (std::uint32_t index = count_.exchange(0); index > 0; --index) slots_[index - 1] = nullptr;
    free_top_.store(0);
  }

  /// For a new Recorder: what the last one ended as it stopped is no longer for recovery.
  static void ForgetTaken() noexcept {
    ForEach([](PooledSlot& slot) {
      std::uint64_t version = slot.version_.load();
      if (version % kNextUse == kTaken)
        slot.version_.compare_exchange_strong(version, version - kTaken);
    });
  }

  /// For recovery, after the rings: a dead process's slot. It is open unless its record was pushed.
  static void Revive(void* memory) noexcept {
    auto& slot = *static_cast<PooledSlot*>(memory);
    if (slot.version_ % kNextUse == kIdle || slot.place_.Reached() || count_ == kLimit) return;
    slot.SetState(kOpen, 0);
    slots_[count_++] = &slot;
  }

  static std::size_t PoolBytes() noexcept { return count_.load() * sizeof(PooledSlot); }

 private:
  static_assert(sizeof(Start) % 8 == 0);
  static constexpr std::size_t kWords = sizeof(Start) / 8;
  enum : std::uint64_t { kIdle, kOpen, kClosing, kTaken, kNextUse };

  /// The high half counts changes, so a stale top never compares equal.
  static std::uint64_t NewTop(std::uint64_t top, std::uint32_t number) noexcept {
    return ((top >> 32) + 1) << 32 | number;
  }

  static PooledSlot* Reuse() noexcept {
    std::uint64_t top = free_top_.load(std::memory_order_acquire);
    while (const auto number = static_cast<std::uint32_t>(top)) {
      PooledSlot* slot = slots_[number - 1].load(std::memory_order_acquire);
      const std::uint32_t next = slot->next_free_.load(std::memory_order_relaxed);
      if (free_top_.compare_exchange_weak(top, NewTop(top, next), std::memory_order_acquire)) {
        return slot;
      }
    }
    return nullptr;
  }

  [[gnu::noinline]] static PooledSlot* Make() noexcept {
    std::uint32_t index = count_.load();
    do {
      if (index == kLimit) return nullptr;
    } while (!count_.compare_exchange_weak(index, index + 1));
    auto* slot = NewBoxed<PooledSlot>();
    if (slot != nullptr) slot->number_ = index + 1;
    ListInBox(kKind, 0, slot, sizeof(PooledSlot));
    slots_[index].store(slot, std::memory_order_release);
    return slot;
  }

  template <typename Visitor>
  static void ForEach(Visitor visit) {
    for (std::uint32_t index = 0; index < count_.load(); ++index) {
      if (PooledSlot* slot = slots_[index].load(std::memory_order_acquire)) visit(*slot);
    }
  }

  void SetState(std::uint64_t state, std::uint64_t step) noexcept {
    const std::uint64_t version = version_.load(std::memory_order_relaxed);
    version_.store(version - version % kNextUse + step + state, std::memory_order_release);
  }

  static inline std::array<std::atomic<PooledSlot*>, kLimit> slots_{};
  static inline std::atomic<std::uint32_t> count_{0};
  static inline std::atomic<std::uint64_t> free_top_{0};  // A stack of slot numbers.

  // Its use and its state. A reader that sees one value before and after `start_` has a whole copy.
  std::atomic<std::uint64_t> version_{0};
  std::array<std::atomic<std::uint64_t>, kWords> start_{};
  std::uint32_t number_ = 0;  // Its index plus one.
  std::atomic<std::uint32_t> next_free_{0};
  RingPlace place_;
};

}  // namespace rankscope::internal
