#include "record/ring_pool.h"

#include <cxxabi.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>

#include "base/fork.h"
#include "base/mapping.h"
#include "base/ticks.h"
#include "record/box.h"
#include "record/drops.h"
#include "record/extent_pool.h"
#include "record/nvtx.h"
#include "record/publish.h"
#include "record/switches.h"

// Part of the Itanium ABI. libstdc++ declares it, and libc++abi only defines it.
#ifndef __GLIBCXX__
namespace __cxxabiv1 {
extern "C" void* __cxa_get_globals() noexcept;
}
#endif

namespace rankscope::internal {
namespace {

constexpr std::size_t kLeastPoolBytes = std::size_t{16} << 20;
/// A ring's extents double, since changing to the next finds the caches cold. But an idle thread
/// keeps its last, so once the pool is in demand they have this size, unless a record needs more.
constexpr std::uint32_t kSmallPages = 4;
constexpr std::uint64_t kModestSlots = kSmallPages * kPageBytes / sizeof(Slot);
constexpr std::uint64_t kContextSlots = SlotsFor(sizeof(Context));

Ring no_ring;

}  // namespace

/// The same as `thread_state.ring`, for the inline code of scopes.
extern "C" {
#ifdef __GLIBC__
__attribute__((tls_model("initial-exec")))
#endif
__attribute__((used)) RANKSCOPE_API __thread detail::Cursor* rankscope_cursor_1 = &no_ring;
}

namespace {

void SetOwnRing(Ring* ring) noexcept { rankscope_cursor_1 = thread_state.ring = ring; }

std::array<std::atomic<Ring*>, kMaxRings> rings;
std::atomic<std::uint32_t> ring_count{0};
std::atomic<std::uint32_t> epoch{0};

pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
pthread_key_t exit_key;
bool have_exit_key = false;

/// What std::uncaught_exceptions() reads, whose two calls would cost a scope a fifth more. The
/// Itanium ABI, section 2.2.2, puts the count after one pointer.
const unsigned* UncaughtExceptionCount() noexcept {
  const void* globals = __cxxabiv1::__cxa_get_globals();
  return static_cast<const unsigned*>(
      static_cast<const void*>(static_cast<const char*>(globals) + sizeof(void*)));
}

/// Goes on in a new extent with room for `slots`, of which `owed` are for the ends of what is open.
bool Extend(Ring& ring, std::uint64_t slots, std::uint64_t owed, bool modest) noexcept {
  const auto pages_for = [](std::uint64_t count) {
    return (sizeof(Extent) + count * sizeof(Slot) + kPageBytes - 1) / kPageBytes;
  };
  if (pages_for(slots) > Extent::kMostPages) return false;
  const auto least = static_cast<std::uint32_t>(pages_for(slots));
  const std::uint32_t usual = ring.last == 0 ? 1 : 2 * ExtentAt(ring.last).pages;
  const auto wanted = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      pages_for(slots + owed), std::min(usual, PoolIsIdle() ? Extent::kMostPages : kSmallPages),
      Extent::kMostPages));
  ExtentId id = TakeExtent(wanted, modest);
  if (id == 0 && least < wanted) id = TakeExtent(least, modest);
  if (id == 0) return false;

  Extent& extent = ExtentAt(id);
  extent.start = ring.written();
  extent.end.store(UINT64_MAX, std::memory_order_relaxed);
  if (ring.last == 0) {
    ring.first.store(id, std::memory_order_release);
  } else {
    ExtentAt(ring.last).next = id;
    ExtentAt(ring.last).end.store(extent.start, std::memory_order_release);
  }
  ring.last = id;
  ring.last_end = extent.start + (extent.pages * kPageBytes - sizeof(Extent)) / sizeof(Slot);
  ring.origin = extent.origin();
  return true;
}

/// How far the owner may claim, once there is room for `count` more slots. Zero if there is not.
std::uint64_t MakeRoom(Ring& ring, std::uint64_t count) noexcept {
  const std::uint64_t returned = ring.returned.load(std::memory_order_relaxed);
  const std::uint64_t tail = ring.tail.load(std::memory_order_relaxed);
  const std::uint64_t most = tail + RingCapacity();
  const std::uint64_t wanted = ring.claimed - returned + count;
  if (wanted > most) return 0;
  if (wanted > ring.last_end) {
    const std::uint64_t slots = wanted - ring.written();
    if (!Extend(ring, slots, slots - count, ring.written() - tail <= kModestSlots)) return 0;
  }
  return std::min(most, ring.last_end) + returned;
}

void RetireOwnRing(void* = nullptr) noexcept {
  Ring* ring = thread_state.ring;
  if (ring == &no_ring) return;
  SetOwnRing(&no_ring);
  ring->Push(Slot(0, Record::kThreadExit, 0));
  ring->state.store(Ring::State::kRetired, std::memory_order_release);
}

bool TryOwn(Ring& ring) noexcept {
  auto retired = Ring::State::kRetired;
  return ring.state.load(std::memory_order_relaxed) == retired &&
         ring.state.compare_exchange_strong(retired, Ring::State::kOwned,
                                            std::memory_order_acquire);
}

/// It need not be drained yet, so thousands of short threads share a few rings.
Ring* AdoptRing() noexcept {
  for (std::uint32_t index = 0; index < RingCount(); ++index) {
    Ring* ring = RingAt(index);
    if (ring == nullptr || !TryOwn(*ring)) continue;
    const std::uint64_t waiting = ring->written() - ring->tail.load(std::memory_order_relaxed);
    if (waiting <= RingCapacity() / 2 && MakeRoom(*ring, 1) != 0) return ring;
    ring->state.store(Ring::State::kRetired, std::memory_order_release);
  }
  return nullptr;
}

Ring* NewRing() noexcept {
  Ring* ring = RingCount() < kMaxRings && PoolBytes() != 0 ? NewBoxed<Ring>() : nullptr;
  if (ring == nullptr) return nullptr;
  const std::uint32_t index = ring_count.fetch_add(1);
  if (index >= kMaxRings) return nullptr;
  ring->index = index;
  ring->fork_generation = ForkGeneration();
  const bool has_room = MakeRoom(*ring, 1) != 0;
  if (!has_room) ring->state.store(Ring::State::kRetired);
  ListInBox(Boxed::kRing, 0, ring, sizeof(Ring));
  rings[index].store(ring, std::memory_order_release);
  return has_room ? ring : nullptr;
}

Ring* OwnRing() noexcept {
  Ring* ring = thread_state.ring;
  if (ring != &no_ring) return ring;
  // Searching a full pool is slow, so a refused thread asks only now and then.
  if (thread_state.refusals % 1024 != 0) {
    ++thread_state.refusals;
    return nullptr;
  }
  const int host_errno = errno;
  ring = AdoptRing();
  if (ring == nullptr) ring = NewRing();
  if (ring == nullptr) {
    ++thread_state.refusals;
  } else {
    ring->claimed += 1;  // For kThreadExit.
    ring->uncaught = UncaughtExceptionCount();
    SetOwnRing(ring);
    ContextChanged();
    // A key's destructor runs after those of thread_local objects, which may still record.
    pthread_once(&exit_key_once,
                 [] { have_exit_key = pthread_key_create(&exit_key, RetireOwnRing) == 0; });
    if (have_exit_key) pthread_setspecific(exit_key, ring);
  }
  errno = host_errno;
  return ring;
}

}  // namespace

std::atomic<std::uint64_t> ring_slots{0};
__thread ThreadState thread_state = {&no_ring, {}, 0, 0, 0, {}};

Ring* ClaimSlowly(std::uint64_t count, std::uint64_t rows) noexcept {
  if (!Shipping()) return nullptr;
  Ring* ring = OwnRing();
  if (ring == nullptr) {
    CountDrop(Drop::kNoRing, rows);
    return nullptr;
  }
  const std::uint32_t current_epoch = epoch.load(std::memory_order_relaxed);
  const std::uint64_t context_slots = ring->context_epoch == current_epoch ? 0 : kContextSlots;
  const std::uint64_t room = MakeRoom(*ring, context_slots + count);
  if (room == 0) {
    CountDrop(Drop::kRingFull, rows);
    return nullptr;
  }
  ring->claimed += context_slots + count;
  if (context_slots != 0) {
    new (ring->NextBody()) Context(thread_state.context);
    ring->Push(Slot(0, Record::kContext, static_cast<std::uint32_t>(ThreadId())), context_slots);
    ring->context_epoch = current_epoch;
  }
  ring->SetLimit(NvtxOn() || !FastTicksWork() ? 0 : room);
  return ring;
}

bool HasRoom(std::uint64_t count) noexcept {
  Ring* ring = Shipping() ? OwnRing() : nullptr;
  return ring != nullptr && MakeRoom(*ring, kContextSlots + count) != 0;
}

void ContextChanged() noexcept {
  Ring* ring = thread_state.ring;
  if (ring == &no_ring) return;
  ring->context_epoch = 0;
  ring->SetLimit(0);
}

void RestartRings(std::size_t ring_bytes) noexcept {
  std::uint64_t slots = 2;
  while (2 * slots * sizeof(Slot) <= ring_bytes) slots *= 2;
  ring_slots.store(slots);
  SizePool(std::max(kLeastPoolBytes, 2 * slots * sizeof(Slot)));
  epoch.fetch_add(1);
  for (std::uint32_t index = 0; index < RingCount(); ++index) {
    if (Ring* ring = RingAt(index)) {
      ring->SetLimit(0);
      ReleaseRing(*ring, ring->Readable());
    }
  }
}

std::uint32_t RingCount() noexcept {
  return std::min(ring_count.load(std::memory_order_relaxed), kMaxRings);
}

Ring* RingAt(std::uint32_t index) noexcept { return rings[index].load(std::memory_order_acquire); }

void ReleaseRing(Ring& ring, std::uint64_t position) noexcept {
  ExtentId id = ring.first.load(std::memory_order_acquire);
  while (id != 0 && ExtentAt(id).end.load(std::memory_order_acquire) <= position) {
    const ExtentId next = ExtentAt(id).next;
    ring.first.store(next, std::memory_order_relaxed);  // First: recovery starts from there.
    GiveExtent(std::exchange(id, next));
  }
  ring.tail.store(position, std::memory_order_relaxed);
}

void ReviveRing(Ring& ring) noexcept {
  if (ring.index >= kMaxRings) return;
  rings[ring.index].store(&ring);
  ring_count.store(std::max(RingCount(), ring.index + 1));
}

bool RingPlace::Reached() const noexcept {
  const std::uint64_t head = head_after_.load();
  const Ring* ring = head != 0 && ring_ < kMaxRings ? RingAt(ring_) : nullptr;
  return ring != nullptr && ring->written() >= head;
}

void ForgetRings() noexcept {
  for (std::uint32_t index = 0; index < RingCount(); ++index) rings[index].store(nullptr);
  ring_count.store(0);
  ForgetPools();
  SetOwnRing(&no_ring);
  thread_state.id = 0;
  thread_state.refusals = 0;
}

}  // namespace rankscope::internal
