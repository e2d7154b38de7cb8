#include "record/ring_pool.h"

#include <cxxabi.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>

#include "base/fork.h"
#include "base/ticks.h"
#include "record/drops.h"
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

constexpr std::size_t kPageBytes = 4096;
constexpr std::uint64_t kContextSlots = SlotsFor(sizeof(Context));

Ring no_ring;
std::array<std::atomic<Ring*>, kMaxRings> rings;
std::atomic<std::uint32_t> ring_count{0};
std::atomic<std::uint64_t> ring_slots{0};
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

std::size_t SlotBytes(std::uint64_t capacity) noexcept {
  const std::size_t bytes = capacity * sizeof(Slot);
  return bytes + std::min(bytes, kMaxRecordBytes);
}

void RetireOwnRing(void* = nullptr) noexcept {
  Ring* ring = thread_state.ring;
  if (ring == &no_ring) return;
  thread_state.ring = &no_ring;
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
Ring* AdoptRing(std::uint64_t capacity) noexcept {
  for (std::uint32_t index = 0; index < RingCount(); ++index) {
    Ring* ring = RingAt(index);
    if (ring == nullptr || ring->capacity() != capacity || !TryOwn(*ring)) continue;
    if (ring->claimed + capacity / 2 <= ring->Room()) return ring;
    ring->state.store(Ring::State::kRetired, std::memory_order_release);
  }
  return nullptr;
}

Ring* NewRing(std::uint64_t capacity) noexcept {
  if (RingCount() == kMaxRings) return nullptr;
  const std::size_t bytes = kPageBytes + SlotBytes(capacity);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const std::uint32_t index = ring_count.fetch_add(1);
  if (index >= kMaxRings) {
    munmap(memory, bytes);
    return nullptr;
  }
  // Neighbouring rings merge into one mapping, where a huge page would make idle ones resident.
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  auto* ring = new (memory) Ring;
  ring->slots = reinterpret_cast<Slot*>(static_cast<char*>(memory) + kPageBytes);
  ring->mask = capacity - 1;
  ring->readers_slots = *ring;
  ring->index = index;
  ring->fork_generation = ForkGeneration();
  rings[index].store(ring, std::memory_order_release);
  return ring;
}

Ring* OwnRing() noexcept {
  const std::uint64_t capacity = ring_slots.load(std::memory_order_relaxed);
  Ring* ring = thread_state.ring;
  if (ring->capacity() == capacity) return ring;
  // Searching a full pool is slow, so a refused thread asks only now and then.
  if (thread_state.refusals % 1024 != 0) {
    ++thread_state.refusals;
    return nullptr;
  }
  const int host_errno = errno;
  RetireOwnRing();
  ring = AdoptRing(capacity);
  if (ring == nullptr) ring = NewRing(capacity);
  if (ring == nullptr) {
    ++thread_state.refusals;
  } else {
    ring->claimed += 1;  // For kThreadExit.
    ring->uncaught = UncaughtExceptionCount();
    thread_state.ring = ring;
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
  const std::uint64_t room = ring->Room();
  if (ring->claimed + context_slots + count > room) {
    CountDrop(Drop::kRingFull, rows);
    return nullptr;
  }
  ring->claimed += context_slots + count;
  if (context_slots != 0) {
    new (ring->NextBody()) Context(thread_state.context);
    ring->Push(Slot(0, Record::kContext, static_cast<std::uint32_t>(ThreadId())), context_slots);
    ring->context_epoch = current_epoch;
  }
  ring->limit.store(NvtxOn() || !FastTicksWork() ? 0 : room, std::memory_order_relaxed);
  return ring;
}

bool HasRoom(std::uint64_t count) noexcept {
  const Ring* ring = Shipping() ? OwnRing() : nullptr;
  return ring != nullptr && ring->claimed + kContextSlots + count <= ring->Room();
}

void ContextChanged() noexcept {
  Ring* ring = thread_state.ring;
  if (ring == &no_ring) return;
  ring->context_epoch = 0;
  ring->limit.store(0, std::memory_order_relaxed);
}

void RestartRings(std::size_t ring_bytes) noexcept {
  std::uint64_t slots = 2;
  while (2 * slots * sizeof(Slot) <= ring_bytes) slots *= 2;
  ring_slots.store(slots);
  epoch.fetch_add(1);
  for (std::uint32_t index = 0; index < RingCount(); ++index) {
    if (Ring* ring = RingAt(index)) {
      ring->limit.store(0);
      ring->tail.store(ring->head.load());
    }
  }
}

std::uint32_t RingCount() noexcept {
  return std::min(ring_count.load(std::memory_order_relaxed), kMaxRings);
}

Ring* RingAt(std::uint32_t index) noexcept { return rings[index].load(std::memory_order_acquire); }

void PopulateIfBusy(Ring& ring, std::uint64_t head) noexcept {
  constexpr std::uint64_t kBusySlots = 8192;
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE. Kernels before 5.14 just refuse it.
  constexpr std::uint64_t kMostSlots = (4 << 20) / sizeof(Slot);  // More would hold up the drain.
  const std::uint64_t capacity = ring.readers_slots.capacity();
  const std::uint64_t used = head - ring.trimmed_at;
  if (ring.populated == capacity || used < std::min(capacity / 8, kBusySlots)) return;
  if (ring.populated > used + kMostSlots / 2) return;
  const std::uint64_t slots = std::min(capacity - ring.populated, kMostSlots);
  madvise(ring.readers_slots.slots + ring.populated, slots * sizeof(Slot), kPopulateWrite);
  ring.populated += slots;
}

void TrimRetiredRings() noexcept {
  for (std::uint32_t index = 0; index < RingCount(); ++index) {
    Ring* ring = RingAt(index);
    if (ring == nullptr || !TryOwn(*ring)) continue;
    const std::uint64_t head = ring->head.load(std::memory_order_relaxed);
    if (head != ring->trimmed_at && head == ring->tail.load(std::memory_order_acquire)) {
      madvise(ring->slots, SlotBytes(ring->capacity()), MADV_DONTNEED);
      ring->trimmed_at = head;
      ring->populated = 0;
    }
    ring->state.store(Ring::State::kRetired, std::memory_order_release);
  }
}

void ForgetRings() noexcept {
  for (std::uint32_t index = 0; index < RingCount(); ++index) rings[index].store(nullptr);
  ring_count.store(0);
  thread_state.ring = &no_ring;
  thread_state.id = 0;
  thread_state.refusals = 0;
}

}  // namespace rankscope::internal
