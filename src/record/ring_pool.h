#pragma once

#include <cstddef>
#include <cstdint>

#include "record/polling.h"
#include "record/ring.h"

namespace rankscope::internal {

/// The most threads that can record at one time.
inline constexpr std::uint32_t kMaxRings = 4096;

/// No record is longer.
inline constexpr std::size_t kMaxRecordBytes = std::size_t{128} << 10;

struct ThreadState {
  Ring* ring;  ///< Never null: a thread without a ring has one with no room.
  Context context;
  std::int32_t id;
  std::uint32_t refusals;
  std::uint32_t counter_shard;
  Polling polling;
};

// Initial-exec makes an access one instruction, and never allocates. A library that is opened with
// dlopen then takes its thread-local storage from a small reserve of glibc's, so keep this small.
#ifdef __GLIBC__
__attribute__((tls_model("initial-exec")))
#endif
__attribute__((visibility("hidden"))) extern __thread ThreadState thread_state;

/// The slow path of claiming `count` slots: it finds this thread a ring, writes its context if that
/// has changed, and looks how far the shipper has come. Null if there is no room, which `rows`
/// are counted as dropped for, or if nothing ships.
Ring* ClaimSlowly(std::uint64_t count, std::uint64_t rows) noexcept;

inline Ring* Claim(std::uint64_t count, std::uint64_t rows) noexcept {
  Ring* ring = thread_state.ring;
  return ring->TryClaim(count) ? ring : ClaimSlowly(count, rows);
}

/// Whether ClaimSlowly would succeed.
bool HasRoom(std::uint64_t count) noexcept;

/// Makes this thread's next record write the context first.
void ContextChanged() noexcept;

/// For a new Recorder, before it ships: discards what is left in the rings, and sets their size.
void RestartRings(std::size_t ring_bytes) noexcept;

/// Rings have the indices below this. RingAt is null for one that is still being made.
std::uint32_t RingCount() noexcept;
Ring* RingAt(std::uint32_t index) noexcept;

__attribute__((visibility("hidden"))) extern std::atomic<std::uint64_t> ring_slots;

/// How many slots one ring may hold.
inline std::uint64_t RingCapacity() noexcept { return ring_slots.load(std::memory_order_relaxed); }

/// Shipper only. Hands back the room before `position`.
void ReleaseRing(Ring& ring, std::uint64_t position) noexcept;

/// For recovery: a dead process's ring, to read from.
void ReviveRing(Ring& ring) noexcept;

/// In the child of a fork: the rings hold the parent's rows.
void ForgetRings() noexcept;

}  // namespace rankscope::internal
