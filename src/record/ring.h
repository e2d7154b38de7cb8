#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "rankscope/collective.h"
#include "rankscope/context.h"

namespace rankscope::internal {

/// A record is one slot, followed for some types by a body that fills whole slots.
enum class Record : std::uint8_t {
  kScope,          ///< Begins. `value` is a name, as for the three marks.
  kCompile,        //
  kPass,           //
  kWait,           //
  kCall,           ///< Begins a host collective. Body: CallBody.
  kFinishedCall,   ///< Body: FinishedCallBody.
  kFinishedScope,  ///< `value` is a name, `ticks` the start in ns. Body: the duration in ns.
  kEnd,            ///< `value` is the low half of its begin's position.
  kForeignEnd,     ///< The end of something begun on another thread. Body: its ring's index.
  kContext,        ///< Applies to the begins after it. `value` is the thread's id. Body: Context.
  kRow,  ///< `value` is the number of slots, `ticks` the TableId. Body: the row, its text.
  kThreadExit,
};

struct Slot {
  Slot() = default;
  Slot(std::uint64_t time, Record type, std::uint32_t payload, unsigned uncaught = 0,
       Status outcome = Status::kOk) noexcept
      : ticks(time),
        bits(payload | std::uint64_t{static_cast<std::uint8_t>(type)} << 32 |
             std::uint64_t{static_cast<std::uint8_t>(outcome)} << 40 |
             std::uint64_t{uncaught} << 48) {}

  std::uint32_t value() const noexcept { return static_cast<std::uint32_t>(bits); }
  Record record() const noexcept { return static_cast<Record>(bits >> 32); }
  Status status() const noexcept { return static_cast<Status>(bits >> 40); }
  /// The thread's uncaught exceptions: more at the end than at the begin means that it threw.
  std::uint16_t exceptions() const noexcept { return static_cast<std::uint16_t>(bits >> 48); }

  std::uint64_t ticks;
  std::uint64_t bits;  // One word, so that a record is two stores.
};
static_assert(sizeof(Slot) == 16);
// rankscope/scope.h writes these two records itself.
static_assert(Record::kScope == Record{0} && Record::kEnd == Record{detail::kEndRecord});

struct CallBody {
  CommState* comm;  ///< One reference, which the reader releases.
  std::int64_t seq;
  std::int64_t bytes;
  std::int32_t peer;
  Name dtype;
};

/// The length of a record with a body of `bytes`.
constexpr std::uint64_t SlotsFor(std::size_t bytes) noexcept {
  return 1 + (bytes + sizeof(Slot) - 1) / sizeof(Slot);
}

inline Slot* SlotAt(std::uintptr_t origin, std::uint64_t position) noexcept {
  return reinterpret_cast<Slot*>(origin + position * sizeof(Slot));
}

/// Names an Extent, whichever address its pool has. Zero is none.
using ExtentId = std::uint32_t;

/// A bounded queue from one thread to the shipper: a chain of extents of the shared pool.
/// Positions count slots, and never wrap.
///
/// The owner claims room before it writes, and a begin claims its end's slot too, so an end always
/// fits. A new extent takes over those claims. No record spans two. Rings are never freed: they
/// pass from thread to thread.
struct alignas(128) Ring : detail::Cursor {
  enum class State : std::uint8_t { kOwned, kRetired };

  /// Owner only. The shipper's core has the lines from their last use, so ask for them early.
  void Prefetch(std::uint64_t slots_ahead) const noexcept {
#ifdef __x86_64__
    // Without a flag for newer processors, the builtin would fetch the line for reading only.
    asm("prefetchw (%0)" : : "r"(SlotAt(origin, written() + slots_ahead)));
#else
    __builtin_prefetch(SlotAt(origin, written() + slots_ahead), 1);
#endif
  }

  /// Owner only. False means only that the slow path must look: see `limit`.
  bool TryClaim(std::uint64_t count) noexcept {
    const std::uint64_t wanted = claimed + count;
    if (__builtin_expect(wanted > __atomic_load_n(&limit, __ATOMIC_RELAXED), false)) return false;
    claimed = wanted;
    return true;
  }

  /// Owner only. Writes a record of `count` claimed slots, whose body is already in place.
  std::uint64_t Push(Slot slot, std::uint64_t count = 1) noexcept {
    const std::uint64_t position = written();
    *SlotAt(origin, position) = slot;
    __atomic_store_n(&head, position + count, __ATOMIC_RELEASE);  // Pairs with Readable().
    return position;
  }

  /// Owner only. Where the next record's body goes.
  void* NextBody() const noexcept { return SlotAt(origin, written() + 1); }

  /// Owner only. The slots that are claimed and not yet handed back.
  std::uint64_t Held() const noexcept {
    return claimed - returned.load(std::memory_order_relaxed) -
           tail.load(std::memory_order_relaxed);
  }

  std::uint64_t written() const noexcept { return __atomic_load_n(&head, __ATOMIC_RELAXED); }
  std::uint64_t Readable() const noexcept { return __atomic_load_n(&head, __ATOMIC_ACQUIRE); }
  void SetLimit(std::uint64_t to) noexcept { __atomic_store_n(&limit, to, __ATOMIC_RELAXED); }

  // With the cursor, the owner's cache line. The reader looks at it once in a drain.
  std::uint64_t last_end = 0;  ///< The position at which the last extent is full.
  ExtentId last = 0;
  std::uint32_t context_epoch = 0;  ///< The pool's epoch when the context was last written.
  std::uint32_t index = 0;
  std::uint32_t fork_generation = 0;

  alignas(128) std::atomic<std::uint64_t> tail{0};  ///< All before it is handed back.
  std::atomic<ExtentId> first{0};
  std::atomic<std::uint64_t> returned{0};  ///< Claimed slots whose ends went to other rings.
  std::atomic<State> state{State::kOwned};
};

/// Where a record is about to go, so that recovery can tell whether it got there.
class RingPlace {
 public:
  void Clear() noexcept { head_after_.store(0, std::memory_order_relaxed); }
  void Set(const Ring& ring) noexcept {
    ring_ = ring.index;
    head_after_.store(ring.written() + 1, std::memory_order_release);
  }
  bool Reached() const noexcept;

 private:
  std::uint32_t ring_ = 0;
  std::atomic<std::uint64_t> head_after_{0};
};

}  // namespace rankscope::internal
