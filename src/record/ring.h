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
  kForeignEnd,     ///< The end of something begun on another thread. Body: that thread's Ring*.
  kContext,        ///< Applies to the begins after it. `value` is the thread's id. Body: Context.
  kRow,  ///< `value` is the number of slots, `ticks` the TableId. Body: the row, its text.
  kThreadExit,
};

struct Slot {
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

struct SlotArray {
  std::uint64_t capacity() const noexcept { return mask + 1; }
  Slot* At(std::uint64_t position) const noexcept { return slots + (position & mask); }

  Slot* slots = nullptr;
  std::uint64_t mask = 0;
};

/// A bounded queue from one thread to the shipper. Positions count slots, and never wrap.
///
/// The owner claims room before it writes, and a begin claims its end's slot too, so an end always
/// fits. A record that crosses the ring's edge runs on into spare room behind it, so every record
/// is contiguous. Rings are never freed: they pass from thread to thread.
struct alignas(128) Ring : SlotArray {
  enum class State : std::uint8_t { kOwned, kRetired };

  /// Owner only. The shipper's core has the lines from the last lap, so ask for them early.
  void Prefetch(std::uint64_t slots_ahead) const noexcept {
#ifdef __x86_64__
    // Without a flag for newer processors, the builtin would fetch the line for reading only.
    asm("prefetchw (%0)" : : "r"(At(written + slots_ahead)));
#else
    __builtin_prefetch(At(written + slots_ahead), 1);
#endif
  }

  /// Owner only. False means only that the slow path must look: see `limit`.
  bool TryClaim(std::uint64_t count) noexcept {
    const std::uint64_t wanted = claimed + count;
    if (__builtin_expect(wanted > limit.load(std::memory_order_relaxed), false)) return false;
    claimed = wanted;
    return true;
  }

  /// Owner only. Writes a record of `count` claimed slots, whose body is already in place.
  std::uint64_t Push(Slot slot, std::uint64_t count = 1) noexcept {
    const std::uint64_t position = written;
    *At(position) = slot;
    written = position + count;
    head.store(position + count, std::memory_order_release);  // Pairs with the reader's acquire.
    return position;
  }

  /// Owner only. Where the next record's body goes.
  void* NextBody() const noexcept { return At(written) + 1; }

  /// How far the owner may claim now.
  std::uint64_t Room() const noexcept {
    // Acquire: the reader is done with the slots before `tail`.
    return tail.load(std::memory_order_acquire) + capacity() +
           returned.load(std::memory_order_relaxed);
  }

  // The owner's cache line.
  std::uint64_t claimed = 0;
  /// A cached Room(). Zero sends the next claim down the slow path, which is how a new context, a
  /// new Recorder, NVTX and a slow clock get attention without a test of their own on the fast
  /// path.
  std::atomic<std::uint64_t> limit{0};
  std::uint64_t written = 0;
  const unsigned* uncaught = nullptr;  ///< The owner's count of uncaught exceptions.
  std::uint32_t context_epoch = 0;     ///< The pool's epoch when the context was last written.

  /// A copy of `written` that the owner only stores to, so it never waits for the reader's core.
  alignas(128) std::atomic<std::uint64_t> head{0};

  alignas(128) std::atomic<std::uint64_t> tail{0};
  SlotArray readers_slots;                 ///< A copy, which keeps the reader off the owner's line.
  std::atomic<std::uint64_t> returned{0};  ///< Claimed slots whose ends went to other rings.
  std::atomic<State> state{State::kOwned};
  std::uint32_t index = 0;
  std::uint32_t fork_generation = 0;
  std::uint64_t trimmed_at = 0;  ///< The position at which it last had no pages.
  std::uint64_t populated = 0;   ///< The slots, from the first, whose pages were asked for.
};

}  // namespace rankscope::internal
