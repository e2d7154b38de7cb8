#include "record/call_slot.h"

#include <algorithm>

#include "base/ticks.h"
#include "record/drops.h"
#include "record/publish.h"
#include "record/ring_pool.h"
#include "record/switches.h"

namespace rankscope::internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

/// How long after a poll a heartbeat still takes the loop to be running, unless it polls slower.
constexpr std::int64_t kPollLastsNs = 250 * kMillisecondNs;

/// Reads each clock at most once, so that the calls of one wait agree.
class Now {
 public:
  std::uint64_t ticks() noexcept { return ticks_ != 0 ? ticks_ : ticks_ = Ticks(); }
  std::int64_t ns() noexcept { return ns_ != 0 ? ns_ : ns_ = NowNs(); }

 private:
  std::uint64_t ticks_ = 0;
  std::int64_t ns_ = 0;
};

std::int32_t Known(std::int32_t value) noexcept { return value < 0 ? kNull<I32> : value; }

std::int32_t OwnThreadId() noexcept { return thread_state.id != 0 ? thread_state.id : ThreadId(); }

/// Adds up the wait that is now over. `blocks` says that a blocking one follows.
[[gnu::always_inline]] inline void EndWait(CallSlot& slot, bool completed, Now& now,
                                           bool blocks = false) noexcept {
  const Wait wait = slot.wait.load(kRelaxed);
  if (wait == Wait::kBlocked || (wait == Wait::kBlockedOnAny && completed)) {
    slot.blocked_ticks += now.ticks() - slot.blocked_since_ticks.load(kRelaxed);
  } else if (wait == Wait::kPolled && slot.thread.load(kRelaxed) == OwnThreadId()) {
    slot.polled_ns += thread_state.polling.Collect(now.ns(), slot.first_poll_mark, !blocks);
  }
}

void Poll(CallSlot* const* calls, std::size_t count) noexcept {
  Now now;
  Polling& polling = thread_state.polling;
  const std::int64_t gap_ns = polling.Poll(now.ns());
  const bool waiting = now.ns() - polling.since_ns() > Polling::kWorkNs;
  const std::int64_t until_ns = waiting ? now.ns() + std::max(kPollLastsNs, 2 * gap_ns) : 0;
  const std::int32_t thread = OwnThreadId();
  for (std::size_t i = 0; i < count; ++i) {
    CallSlot* slot = calls[i];
    if (slot == nullptr || !slot->timed) continue;
    slot->polled_since_ns.store(polling.since_ns(), kRelaxed);
    slot->polled_until_ns.store(until_ns, kRelaxed);
    if (slot->wait.load(kRelaxed) == Wait::kPolled && slot->thread.load(kRelaxed) == thread)
      continue;
    EndWait(*slot, /*completed=*/false, now);
    slot->first_poll_mark = polling.mark();
    slot->thread.store(thread, kRelaxed);
    slot->wait.store(Wait::kPolled, std::memory_order_release);
  }
}

void GiveNumberBack(CallStart& start) noexcept {
  if (start.seq != kNull<I64>) start.comm->Retract(start.kind, start.peer, start.tag);
  start.seq = kNull<I64>;
}

}  // namespace

CallSlot* PostCall(CommState& comm, CollectiveKind kind, Wait wait, std::int32_t peer,
                   std::int32_t tag, std::int64_t bytes, Name dtype) noexcept {
  const bool timed = detail::Recording() && Shipping();
  const bool deferred = (kind == CollectiveKind::kRecv || kind == CollectiveKind::kSend) &&
                        (peer < 0 || tag == Call::kAny);
  const std::int64_t seq = deferred ? kNull<I64> : comm.Enqueue(kind, peer, tag);
  const std::uint64_t ticks = timed ? Ticks() : 0;
  CallSlot* slot = CallSlot::Take({&comm, bytes, Known(peer), Known(tag), dtype, kind, deferred,
                                   seq, ticks, thread_state.context});
  if (slot == nullptr) {
    if (timed) CountDrop(Drop::kTooManyCalls);
    return nullptr;
  }
  comm.Retain();
  slot->timed = timed;
  if (!timed) return slot;
  slot->blocked_ticks = slot->polled_ns = 0;
  slot->blocked_since_ticks.store(ticks, kRelaxed);
  slot->thread.store(OwnThreadId(), kRelaxed);
  slot->wait.store(wait == Wait::kPolled ? Wait::kPosted : wait, kRelaxed);
  slot->Open();
  if (wait == Wait::kPolled) Poll(&slot, 1);
  return slot;
}

void SetWait(CallSlot* const* calls, std::size_t count, Wait wait) noexcept {
  if (wait == Wait::kPolled) return Poll(calls, count);
  const bool blocks = wait == Wait::kBlocked || wait == Wait::kBlockedOnAny;
  Now now;
  for (std::size_t i = 0; i < count; ++i) {
    CallSlot* slot = calls[i];
    if (slot == nullptr || !slot->timed) continue;
    EndWait(*slot, /*completed=*/false, now, blocks);
    if (blocks) {
      slot->blocked_since_ticks.store(now.ticks(), kRelaxed);
      slot->thread.store(OwnThreadId(), kRelaxed);
    }
    slot->wait.store(wait, std::memory_order_release);
  }
}

void EndCall(CallSlot& slot, const CallEnd& end) noexcept {
  Now now;
  if (slot.timed) {
    now.ticks();
    EndWait(slot, /*completed=*/true, now);
    thread_state.polling.Interrupt();
  }
  constexpr std::uint64_t kSlots = SlotsFor(sizeof(FinishedCallBody));
  Ring* ring = slot.Close() && Shipping() ? Claim(kSlots, 1) : nullptr;
  // It is put together in place: zeroing or copying it would cost a fifth of the call.
  alignas(FinishedCallBody) char unrecorded[sizeof(FinishedCallBody)];
  auto* body = static_cast<FinishedCallBody*>(ring != nullptr ? ring->NextBody() : unrecorded);
  slot.CopyStart(&body->start);
  body->end_ns = end.end_ns;
  body->blocked_ticks = slot.blocked_ticks;
  body->blocked_ns = slot.polled_ns;

  CallStart& call = body->start;
  if (call.comm == nullptr) return;  // A fork has wiped the slot.
  CommState& comm = *call.comm;
  if (end.status == Status::kCancelled) GiveNumberBack(call);
  if (end.peer >= 0) call.peer = end.peer;
  if (end.tag >= 0) call.tag = end.tag;
  if (call.deferred && end.status != Status::kCancelled) {
    call.seq = comm.Enqueue(call.kind, call.peer, call.tag);
  }
  comm.Finish(call.kind, call.seq);

  if (ring == nullptr) {
    slot.Free();
    return comm.Release();
  }
  if (end.bytes >= 0) call.bytes = end.bytes;
  if (!end.dtype.empty()) call.dtype = end.dtype;
  if (end.blocked_ns >= 0 || slot.wait.load(kRelaxed) == Wait::kUnseen) {
    body->blocked_ticks = 0;
    body->blocked_ns = end.blocked_ns >= 0 ? end.blocked_ns : kNull<I64>;
  }
  const Status status = comm.aborted() ? Status::kAborted : end.status;
  slot.place().Set(*ring);
  ring->Push(Slot(now.ticks(), Record::kFinishedCall, 0, 0, status), kSlots);
  for (std::uint64_t line = 0; line < kSlots; line += 4) ring->Prefetch(64 + line);
  slot.Free();
}

void DiscardCall(CallSlot& slot) noexcept {
  slot.Close();
  CallStart start = slot.start();
  if (start.comm == nullptr) return;  // A fork has wiped the slot.
  GiveNumberBack(start);
  slot.Free();
  start.comm->Release();
}

}  // namespace rankscope::internal
