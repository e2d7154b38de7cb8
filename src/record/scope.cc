// The hot path. All that is rare hides behind one failed claim or one foreign ticket.

#include "record/scope.h"

#include <new>

#include "base/fork.h"
#include "base/ticks.h"
#include "record/comm_state.h"
#include "record/names.h"
#include "record/nvtx.h"
#include "record/publish.h"
#include "record/ring_pool.h"

namespace rankscope {
namespace internal {
namespace {

using detail::Ticket;

// Either bit in a ticket's owner, which may otherwise be null, sends the end down its slow path.
constexpr std::uintptr_t kPopNvtx = 1;
constexpr std::uintptr_t kSlowClock = 2;

[[gnu::always_inline]] inline Ticket PushBegin(Ring* ring, std::uint64_t ticks, Record record,
                                               std::uint32_t value,
                                               std::uint64_t slots = 1) noexcept {
  return {ring, ring->Push(Slot(ticks, record, value, *ring->uncaught), slots)};
}

template <typename Label>
Ticket Tagged(Ticket ticket, Label label) noexcept {
  auto bits = reinterpret_cast<std::uintptr_t>(ticket.owner);
  if (bits != 0 && !FastTicksWork()) bits |= kSlowClock;
  if (NvtxOn()) {
    NvtxPushText(label().data());
    bits |= kPopNvtx;
  }
  return {reinterpret_cast<void*>(bits), ticket.position};
}

[[gnu::noinline]] Ticket BeginSlowly(Record record, std::uint32_t name) noexcept {
  Ring* ring = ClaimSlowly(2, record == Record::kScope ? 1 : 0);
  return Tagged(ring == nullptr ? Ticket() : PushBegin(ring, Ticks(), record, name),
                [name] { return NameText(name); });
}

[[gnu::always_inline]] inline Ticket Begin(Record record, std::uint32_t name) noexcept {
  Ring* ring = thread_state.ring;
  if (!ring->TryClaim(2)) return BeginSlowly(record, name);
  ring->Prefetch(64);
  return PushBegin(ring, FastTicks(), record, name);
}

[[gnu::noinline]] Ticket RegisterAndBegin(detail::Site& site) noexcept {
  const std::uint32_t name = Name(site.text).id();
  __atomic_store_n(&site.name_id, name, __ATOMIC_RELEASE);
  return Begin(Record::kScope, name);
}

[[gnu::always_inline]] inline void PushEnd(Ring* ring, std::uint64_t ticks, std::uint64_t begin,
                                           Status status) noexcept {
  ring->Push(Slot(ticks, Record::kEnd, static_cast<std::uint32_t>(begin), *ring->uncaught, status));
}

[[gnu::noinline]] void EndSlowly(Ticket ticket, Status status) noexcept {
  const auto bits = reinterpret_cast<std::uintptr_t>(ticket.owner);
  if ((bits & kPopNvtx) != 0) NvtxPop();
  auto* origin = reinterpret_cast<Ring*>(bits & ~(kPopNvtx | kSlowClock));
  if (origin == thread_state.ring) return PushEnd(origin, Ticks(), ticket.position, status);
  if (origin == nullptr || origin->fork_generation != ForkGeneration()) return;

  // A coroutine or fibre has moved to another thread. Without room here the begin stays open, and
  // ends as an `unfinished` row.
  origin->returned.fetch_add(1, std::memory_order_relaxed);
  constexpr std::uint64_t kSlots = SlotsFor(sizeof(origin->index));
  if (Ring* ring = Claim(kSlots, 0)) {
    new (ring->NextBody()) std::uint32_t(origin->index);
    const auto begin = static_cast<std::uint32_t>(ticket.position);
    ring->Push(Slot(Ticks(), Record::kForeignEnd, begin, 0, status), kSlots);
  }
}

}  // namespace

Ticket BeginMark(Mark mark, Name name) noexcept {
  return Begin(mark == Mark::kPass   ? Record::kPass
               : mark == Mark::kWait ? Record::kWait
                                     : Record::kCompile,
               name.id());
}

Ticket BeginCall(CollectiveKind kind, const CallBody& call) noexcept {
  constexpr std::uint64_t kSlots = SlotsFor(sizeof(CallBody));
  Ticket ticket;
  if (Ring* ring = Claim(kSlots + 1, 1)) {
    call.comm->Retain();
    new (ring->NextBody()) CallBody(call);
    ticket = PushBegin(ring, Ticks(), Record::kCall, static_cast<std::uint32_t>(kind), kSlots);
  }
  return Tagged(ticket, [kind] { return ToString(kind); });
}

void AddScope(Name name, std::int64_t start_ns, std::int64_t duration_ns, Status status) noexcept {
  constexpr std::uint64_t kSlots = SlotsFor(sizeof(duration_ns));
  if (Ring* ring = Publishing() ? Claim(kSlots, 1) : nullptr) {
    new (ring->NextBody()) std::int64_t(duration_ns);
    const auto start = static_cast<std::uint64_t>(start_ns);
    ring->Push(Slot(start, Record::kFinishedScope, name.id(), 0, status), kSlots);
  }
}

}  // namespace internal

namespace detail {

Ticket BeginScope(Site& site) noexcept {
  const std::uint32_t name = __atomic_load_n(&site.name_id, __ATOMIC_ACQUIRE);
  if (__builtin_expect(name == 0, false)) return internal::RegisterAndBegin(site);
  return internal::Begin(internal::Record::kScope, name);
}

Ticket BeginScope(Name name) noexcept {
  return internal::Begin(internal::Record::kScope, name.id());
}

void EndScope(Ticket ticket, Status status) noexcept {
  internal::Ring* ring = internal::thread_state.ring;
  if (__builtin_expect(ticket.owner != ring, false)) return internal::EndSlowly(ticket, status);
  internal::PushEnd(ring, internal::FastTicks(), ticket.position, status);
}

}  // namespace detail
}  // namespace rankscope
