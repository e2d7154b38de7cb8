#include "ship/ring_reader.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "record/comm_state.h"
#include "record/extent_pool.h"
#include "record/ring_pool.h"

namespace rankscope::internal {
namespace {

/// Room is handed back in steps, so that a busy thread need not wait for a whole drain.
constexpr std::uint64_t kSlotsPerStep = 1024;

Status Outcome(std::uint16_t exceptions_at_begin, const Slot& end) noexcept {
  const bool threw = end.exceptions() > exceptions_at_begin;
  return threw && end.status() != Status::kAborted ? Status::kThrew : end.status();
}

std::int16_t Depth(int open_scopes) noexcept {
  return static_cast<std::int16_t>(std::min(open_scopes, kMaxDepth));
}

const char* What(Record record) noexcept {
  switch (record) {
    case Record::kCompile:
      return "compile";
    case Record::kPass:
      return "pass";
    case Record::kWait:
      return "wait";
    case Record::kCall:
      return "call";
    default:
      return "scope";
  }
}

I16 Place(std::size_t index) noexcept {
  return static_cast<I16>(std::min<std::size_t>(index, 32767));
}

void Describe(Record record, const Context& context, OpId::TextBuffer& op,
              PendingRow& row) noexcept {
  row.rank = OrNull<I32>(context.rank);
  row.what = What(record);
  row.op = context.op.Format(op);
  row.step = OrNull<I64>(context.step);
  row.origin = context.origin.text();
  row.started = 1;
}

void Describe(const CallStart& call, PendingRow& row) noexcept {
  call.comm->Describe(call.context, row);
  row.name = row.kind = ToString(call.kind);
  row.seq = call.seq;
  row.peer = call.peer;
  row.tag = call.tag;
  row.bytes = call.bytes;
}

template <typename Body>
const Body& BodyOf(const Slot* slot) noexcept {
  return *static_cast<const Body*>(static_cast<const void*>(slot + 1));
}

}  // namespace

double RingReader::Drain() {
  // These were read in the last drain, so after this one their begins have been read too.
  const std::size_t foreign_ends = foreign_ends_.size();
  threads_.resize(std::max<std::size_t>(threads_.size(), RingCount()));
  std::uint64_t most = 0;
  std::uint64_t total = 0;
  for (std::uint32_t index = 0; index < threads_.size(); ++index) {
    Ring* ring = RingAt(index);
    if (ring == nullptr) continue;
    Thread& thread = threads_[index];
    thread.position = std::max(thread.position, ring->tail.load(std::memory_order_relaxed));
    const std::uint64_t head = ring->Readable();
    if (head == thread.position) continue;
    if (total == 0) clock_.Refresh();
    most = std::max(most, head - thread.position);
    total += head - thread.position;
    while (thread.position < head) {
      ReadStep(*ring, head, thread);
      progress_ns_ = std::max(progress_ns_, thread.last_ns);
      after_step_ ? after_step_() : ReleaseRing(*ring, thread.position);
    }
  }
  for (std::size_t i = 0; i < foreign_ends; ++i) {
    const ForeignEnd& end = foreign_ends_[i];
    if (end.ring < threads_.size()) End(threads_[end.ring], end.slot, end.end_ns);
  }
  foreign_ends_.erase(foreign_ends_.begin(), foreign_ends_.begin() + std::ptrdiff_t(foreign_ends));
  if (std::exchange(published_, false)) progress_ns_ = std::max(progress_ns_, Now());
  if (total == 0 || dead_ns_) return 0;
  PopulatePool();
  return std::max(static_cast<double>(most) / static_cast<double>(RingCapacity()),
                  static_cast<double>(total * sizeof(Slot)) / static_cast<double>(PoolBytes()));
}

void RingReader::Release() noexcept {
  unreleased_slots_ = 0;
  for (std::uint32_t index = 0; index < threads_.size(); ++index) {
    Ring* ring = RingAt(index);
    const std::uint64_t position = threads_[index].position;
    if (ring != nullptr && position > ring->tail) ReleaseRing(*ring, position);
  }
}

void RingReader::Transfer(Archive& archive, std::int64_t alive_ns) {
  bool tsc = ticks_are_tsc;
  archive(tsc, clock_, progress_ns_, published_, foreign_ends_);
  archive.Size(threads_);
  for (Thread& each : threads_) {
    archive(each.open, each.context, each.id, each.open_scopes, each.last_ns, each.position);
  }
  if (!archive.loading()) return;
  ticks_are_tsc = tsc;
  dead_ns_ = alive_ns;
  for (Thread& thread : threads_) {
    for (Begun& begun : thread.open) {
      if (begun.record == Record::kCall) begun.call.comm = Local(begun.call.comm);
    }
  }
}

std::int64_t RingReader::TimeOf(const Slot& slot, Thread& thread) const noexcept {
  // A new reference point may move time back by nanoseconds. On one thread it must not go back.
  return thread.last_ns = std::max(thread.last_ns, clock_.ToNs(slot.ticks));
}

void RingReader::ReadStep(const Ring& ring, std::uint64_t head, Thread& thread) {
  std::uint64_t position = thread.position;
  const Extent* extent = &ExtentAt(ring.first.load(std::memory_order_acquire));
  while (extent->end.load(std::memory_order_acquire) <= position) extent = &ExtentAt(extent->next);
  const std::uint64_t stop =
      std::min({head, extent->end.load(std::memory_order_acquire), position + kSlotsPerStep});
  const std::uintptr_t origin = extent->origin();
  // Also when an allocation fails, so that no record is read twice.
  const auto advance = [&](void*) {
    unreleased_slots_ += position - std::exchange(thread.position, position);
  };
  const std::unique_ptr<void, decltype(advance)> step(&thread, advance);
  while (position < stop) {
    const Slot* slot = SlotAt(origin, position);
    const Slot* next = slot + 1;
    if (slot->record() == Record::kScope && position + 1 < stop && next->record() == Record::kEnd &&
        next->value() == static_cast<std::uint32_t>(position)) {
      // A scope with nothing inside it never needs the stack.
      const std::int64_t start_ns = TimeOf(*slot, thread);
      writer_.AddSpan(thread.context, thread.id, slot->value(), Depth(thread.open_scopes), start_ns,
                      TimeOf(*next, thread) - start_ns, Outcome(slot->exceptions(), *next));
      position += 2;
    } else {
      position += ReadRecord(slot, position, thread);
    }
  }
}

std::uint64_t RingReader::ReadRecord(const Slot* slot, std::uint64_t position, Thread& thread) {
  switch (slot->record()) {
    case Record::kEnd:
      End(thread, *slot, TimeOf(*slot, thread));
      return 1;
    case Record::kForeignEnd:
      foreign_ends_.push_back({BodyOf<std::uint32_t>(slot), *slot, TimeOf(*slot, thread)});
      return SlotsFor(sizeof(std::uint32_t));
    case Record::kFinishedCall:
      AddFinishedCall(*slot, BodyOf<FinishedCallBody>(slot), thread);
      return SlotsFor(sizeof(FinishedCallBody));
    case Record::kFinishedScope:
      writer_.AddSpan(thread.context, thread.id, slot->value(), Depth(thread.open_scopes),
                      static_cast<std::int64_t>(slot->ticks), BodyOf<std::int64_t>(slot),
                      slot->status());
      published_ = true;
      return SlotsFor(sizeof(std::int64_t));
    case Record::kContext:
      thread.context = BodyOf<Context>(slot);
      thread.id = static_cast<std::int32_t>(slot->value());
      return SlotsFor(sizeof(Context));
    case Record::kRow: {
      const auto table = static_cast<TableId>(slot->ticks);
      writer_.AddPublished(table, slot + 1);
      published_ |= table != TableId::kGpuRow && table != TableId::kNicRow;
      return slot->value();
    }
    case Record::kThreadExit:
      Abandon(thread);
      return 1;
    default: {
      const bool call = slot->record() == Record::kCall;
      thread.open.push_back({slot->record(), slot->exceptions(), Depth(thread.open_scopes),
                             slot->value(), thread.id, position, TimeOf(*slot, thread),
                             thread.context, call ? BodyOf<CallBody>(slot) : CallBody()});
      if (call) thread.open.back().call.comm = Local(thread.open.back().call.comm);
      if (slot->record() == Record::kScope) ++thread.open_scopes;
      return call ? SlotsFor(sizeof(CallBody)) : 1;
    }
  }
}

void RingReader::End(Thread& thread, const Slot& slot, std::int64_t end_ns) {
  const auto found = std::find_if(thread.open.rbegin(), thread.open.rend(), [&](const Begun& b) {
    return static_cast<std::uint32_t>(b.position) == slot.value();
  });
  if (found == thread.open.rend()) return;  // It began under an earlier Recorder.
  writer_.AddEnded(*found, std::max<std::int64_t>(0, end_ns - found->start_ns),
                   Outcome(found->exceptions, slot));
  if (found->record == Record::kScope) --thread.open_scopes;
  thread.open.erase(std::next(found).base());
}

void RingReader::AddFinishedCall(const Slot& slot, const FinishedCallBody& body, Thread& thread) {
  const std::int64_t start_ns = clock_.ToNs(body.start.ticks);
  const std::int64_t heard_ns = TimeOf(slot, thread);
  std::int64_t duration_ns = kNull<I64>;
  std::int64_t blocked_ns = kNull<I64>;
  if (slot.status() != Status::kUnfinished) {
    // From ticks, so that a call that was blocked throughout has two equal times.
    duration_ns = std::max<std::int64_t>(0, body.end_ns == kNull<I64>
                                                ? clock_.LengthNs(slot.ticks - body.start.ticks)
                                                : std::min(body.end_ns, heard_ns) - start_ns);
    if (body.blocked_ns != kNull<I64>) {
      blocked_ns = std::clamp<std::int64_t>(body.blocked_ns + clock_.LengthNs(body.blocked_ticks),
                                            0, duration_ns);
    }
  }
  CallStart call = body.start;
  call.comm = Local(call.comm);
  writer_.AddCall(call, start_ns, duration_ns, blocked_ns, slot.status());
  call.comm->Release();
}

void RingReader::Abandon(Thread& thread) {
  for (; !thread.open.empty(); thread.open.pop_back()) {
    writer_.AddEnded(thread.open.back(), kNull<I64>, Status::kUnfinished);
  }
  thread.open_scopes = 0;
}

void RingReader::AbandonOpen() {
  for (Thread& thread : threads_) Abandon(thread);
}

void RingReader::ListPending(const std::function<void(const PendingRow&)>& add) const {
  for (const Thread& thread : threads_) {
    for (const Begun& begun : thread.open) {
      if (begun.record == Record::kScope && begun.depth >= kMaxDepth) continue;
      OpId::TextBuffer op;
      PendingRow row;
      Describe(begun.record, begun.context, op, row);
      row.thread = begun.thread;
      row.depth = Place(&begun - thread.open.data());
      row.order = static_cast<I64>(begun.position);
      row.start_ns = begun.start_ns;
      row.progress_ns = thread.last_ns;
      if (begun.record == Record::kCall) {
        Describe(begun.AsCall(), row);
        row.blocked = 1;
      } else {
        row.name = NameText(begun.value);
      }
      add(row);
    }
  }
}

void RingReader::ListCalls(const std::function<void(const PendingRow&)>& add) {
  clock_.Refresh();
  const std::int64_t now_ns = Now();
  std::unordered_map<std::int32_t, const Thread*> by_id;
  for (const Thread& thread : threads_) by_id.emplace(thread.id, &thread);
  std::vector<std::pair<CallStart, PendingRow>> calls;
  const CommState::Kept kept;
  CallSlot::VisitOpen(false, [&](const CallStart& call, const HeldCall& held) {
    PendingRow row;
    row.thread = held.thread;
    row.order = row.start_ns = row.progress_ns = clock_.ToNs(call.ticks);
    const Wait wait = held.wait;
    if (wait == Wait::kBlocked || wait == Wait::kBlockedOnAny) {
      row.blocked = 1;
      row.progress_ns = clock_.ToNs(held.blocked_since_ticks);
    } else if (wait == Wait::kPolled && now_ns < held.polled_until_ns) {
      row.blocked = 1;
      row.progress_ns = std::max<std::int64_t>(row.start_ns, held.polled_since_ns);
    } else if (wait != Wait::kUnseen) {
      row.blocked = 0;
    }
    calls.emplace_back(call, row).first.comm = Local(call.comm);
  });
  std::sort(calls.begin(), calls.end(), [](const auto& a, const auto& b) {
    return std::pair(a.second.blocked == 0, a.second.order) <
           std::pair(b.second.blocked == 0, b.second.order);
  });
  for (auto& [call, row] : calls) {
    OpId::TextBuffer op;
    Describe(Record::kCall, call.context, op, row);
    Describe(call, row);
    row.depth = 0;
    if (const auto found = by_id.find(row.thread); found != by_id.end()) {
      row.depth = Place(found->second->open.size());
      row.progress_ns = std::max(row.progress_ns, found->second->last_ns);
    }
    add(row);
  }
}

void RingReader::AbandonCalls() {
  clock_.Refresh();
  const CommState::Kept kept;
  CallSlot::VisitOpen(true, [&](CallStart call, const HeldCall&) {
    call.comm = Local(call.comm);
    writer_.AddCall(call, clock_.ToNs(call.ticks), kNull<I64>, kNull<I64>, Status::kUnfinished);
  });
}

}  // namespace rankscope::internal
