#include "gpu/backlog.h"

#include <utility>

namespace rankscope::internal::gpu {
namespace {

bool Ended(const Slot& slot) noexcept {
  return slot.phase.load(std::memory_order_acquire) == Slot::Phase::kEnded;
}

}  // namespace

void Backlog::Admit() {
  for (Slot* slot = device_.TakeSubmitted(); slot != nullptr;) {
    Stream& stream = StreamOf(*slot);
    *stream.end = slot;
    stream.end = &slot->next;
    slot = std::exchange(slot->next, nullptr);
  }
}

Backlog::Stream& Backlog::StreamOf(const Slot& slot) {
  for (Stream& stream : streams_) {
    if (stream.id == slot.stream_id) return stream;
  }
  if (spare_.empty()) spare_.emplace_back();
  streams_.splice(streams_.end(), spare_, spare_.begin());
  Stream& stream = streams_.back();
  stream.id = slot.stream_id;
  stream.progress_ns = slot.work.enqueue_ns;
  stream.blocked = false;
  return stream;
}

void Backlog::Report(const Stream& stream, Slot& slot, Timing timing) noexcept {
  slot.reported = true;
  if (Ended(slot)) {
    if (slot.ending.refused) slot.work.call.seq = kNull<I64>;
    if (slot.ending.drop) {
      DropWork(slot.work, *slot.ending.drop);
      return;
    }
  }
  // An abort makes NCCL's kernels return, so their events complete as if all were well.
  if (slot.work.comm != nullptr && slot.work.comm->aborted()) timing.status = Status::kAborted;
  PublishRows(slot.work, {device_.identity().uuid, stream.id}, timing);
  Dispose(slot.work, timing.status != Status::kUnfinished);
}

void Backlog::Remove(Stream& stream, Slot** link) noexcept {
  Slot* slot = std::exchange(*link, (*link)->next);
  if (*link == nullptr) stream.end = link;
  device_.FreeSlot(slot);
}

void Backlog::Tidy() noexcept {
  for (auto next = streams_.begin(); next != streams_.end();) {
    const auto stream = next++;
    // Stops at the first slot that is still wanted, so a long queue costs nothing here.
    for (Slot** link = &stream->first; *link != nullptr && (*link)->reported;) {
      if (Ended(**link)) {
        Remove(*stream, link);
      } else {
        link = &(*link)->next;
      }
    }
    if (stream->first == nullptr) spare_.splice(spare_.begin(), streams_, stream);
  }
}

void Backlog::List(std::size_t from, std::size_t to, bool current,
                   const std::function<void(const PendingRow&)>& add) const {
  for (const Stream& stream : streams_) {
    const Place place{device_.identity().uuid, stream.id};
    const std::int16_t unstarted = current && stream.blocked ? 0 : kNull<I16>;
    std::size_t index = 0;
    for (const Slot* slot = stream.first; slot != nullptr && index < to; slot = slot->next) {
      if (slot->reported || (Ended(*slot) && !slot->ending.timed) || index++ < from) continue;
      ListRows(slot->work, place, slot->start_ns ? I16{1} : unstarted, stream.progress_ns, add);
    }
  }
}

}  // namespace rankscope::internal::gpu
