// The hot path. All that is rare hides behind one failed claim or one foreign ticket.

#include "core/scope.h"

#include <new>

#include "core/comm_state.h"
#include "core/fork.h"
#include "core/names.h"
#include "core/nvtx.h"
#include "core/publish.h"
#include "core/ring_pool.h"
#include "core/ticks.h"

namespace rankscope {
namespace internal {
namespace {

using detail::Ticket;

/// Set in a ticket's owner, which may otherwise be null, when an NVTX range must be popped.
constexpr std::uintptr_t kNvtxBit = 1;

[[gnu::always_inline]] inline Ticket PushBegin(Ring* ring, Record record, std::uint32_t value,
                                               std::uint64_t slots = 1) noexcept {
  const std::uint64_t ticks = Ticks();
  return {ring, ring->Push(Slot(ticks, record, value, *ring->uncaught), slots)};
}

Ticket WithNvtx(Ticket ticket, std::string_view text) noexcept {
  NvtxPushText(text.data());
  ticket.owner = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(ticket.owner) | kNvtxBit);
  return ticket;
}

[[gnu::noinline]] Ticket BeginSlowly(Record record, std::uint32_t name) noexcept {
  Ring* ring = ClaimSlowly(2, record == Record::kScope ? 1 : 0);
  const Ticket ticket = ring == nullptr ? Ticket() : PushBegin(ring, record, name);
  return NvtxOn() ? WithNvtx(ticket, NameText(name)) : ticket;
}

[[gnu::always_inline]] inline Ticket Begin(Record record, std::uint32_t name) noexcept {
  Ring* ring = thread_state.ring;
  if (!ring->TryClaim(2)) return BeginSlowly(record, name);
  return PushBegin(ring, record, name);
}

[[gnu::noinline]] Ticket RegisterAndBegin(detail::Site& site) noexcept {
  const std::uint32_t name = Name(site.text).id();
  __atomic_store_n(&site.name_id, name, __ATOMIC_RELEASE);
  return Begin(Record::kScope, name);
}

[[gnu::always_inline]] inline void PushEnd(Ring* ring, std::uint64_t begin,
                                           Status status) noexcept {
  const std::uint64_t ticks = Ticks();
  ring->Push(Slot(ticks, Record::kEnd, static_cast<std::uint32_t>(begin), *ring->uncaught, status));
}

[[gnu::noinline]] void EndSlowly(Ticket ticket, Status status) noexcept {
  const auto bits = reinterpret_cast<std::uintptr_t>(ticket.owner);
  if ((bits & kNvtxBit) != 0) NvtxPop();
  auto* origin = reinterpret_cast<Ring*>(bits & ~kNvtxBit);
  if (origin == thread_state.ring) return PushEnd(origin, ticket.position, status);
  if (origin == nullptr || origin->fork_generation != ForkGeneration()) return;

  // A coroutine or fibre has moved to another thread. Without room here the begin stays open, and
  // ends as an `unfinished` row.
  origin->returned.fetch_add(1, std::memory_order_relaxed);
  constexpr std::uint64_t kSlots = SlotsFor(sizeof(void*));
  if (Ring* ring = Claim(kSlots, 0)) {
    new (ring->NextBody()) Ring*(origin);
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
    ticket = PushBegin(ring, Record::kCall, static_cast<std::uint32_t>(kind), kSlots);
  }
  return NvtxOn() ? WithNvtx(ticket, ToString(kind)) : ticket;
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
  internal::PushEnd(ring, ticket.position, status);
}

}  // namespace detail
}  // namespace rankscope
