#include "ship/outbox.h"

namespace rankscope::internal {
namespace {

/// With the allocator's share, which matters when days of tiny batches pile up.
std::size_t MemoryOf(const Message& message) noexcept {
  return message.header.size() + message.payload.capacity() + 192;
}

}  // namespace

void Outbox::Push(Entry message) {
  held_.push_back(std::move(message));
  bytes_ += MemoryOf(*held_.back());
  numbered_rows_ += held_.back()->rows;
}

Outbox::Entry Outbox::Next(std::size_t window_bytes) const {
  if (written_ == held_.size()) return nullptr;
  const Entry& next = held_[written_];
  return written_ == 0 || written_bytes_ + next->size() <= window_bytes ? next : nullptr;
}

void Outbox::MarkWritten() { written_bytes_ += held_[written_++]->size(); }

void Outbox::Confirm(std::uint64_t seq) {
  while (!held_.empty() && oldest_seq_ <= seq) {
    const Entry message = std::move(held_.front());
    held_.pop_front();
    ++oldest_seq_;
    bytes_ -= MemoryOf(*message);
    confirmed_rows_ += message->rows;
    if (written_ > 0) {
      --written_;
      written_bytes_ -= message->size();
    }
    if (message.use_count() == 1) spares_.Give(std::move(message->payload));
  }
}

}  // namespace rankscope::internal
