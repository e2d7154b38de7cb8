#include "ship/outbox.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/mapping.h"

namespace rankscope::internal {

/// The log begins with one that only leads to the oldest. Header and payload follow the others.
struct alignas(64) Outbox::Frame {
  static const Frame& At(const char* log, std::size_t offset) noexcept {
    return *reinterpret_cast<const Frame*>(log + offset);
  }

  static std::size_t RoomFor(std::size_t size) noexcept {
    return (size + 2 * sizeof(Frame) - 1) / sizeof(Frame) * sizeof(Frame);
  }

  std::size_t size() const noexcept { return header_bytes + payload_bytes; }

  void CopyTo(Message& message) const {
    const char* text = reinterpret_cast<const char*>(this + 1);
    message.header.assign(text, header_bytes);
    message.payload.assign(text + header_bytes, payload_bytes);
    message.type = type;
    message.rows = rows;
    message.seq = seq;
  }

  std::atomic<std::size_t> next;  // An offset, or 0.
  Message::Type type;
  std::uint64_t seq, rows;
  std::size_t header_bytes, payload_bytes;
};

Outbox::Outbox(char* log, std::size_t bytes) : log_(log), gaps_{{bytes, sizeof(Frame)}} {}

bool Outbox::Push(const Message& message) {
  const std::size_t room = Frame::RoomFor(message.size());
  const auto gap = std::find_if(gaps_.begin(), gaps_.end(),
                                [&](const auto& each) { return each.first - each.second >= room; });
  if (gap == gaps_.end()) return false;
  const std::size_t offset = gap->second;
  Frame* last = held_.empty() ? reinterpret_cast<Frame*>(log_) : held_.back();
  held_.push_back(new (log_ + offset) Frame{
      {0}, message.type, message.seq, message.rows, message.header.size(), message.payload.size()});
  char* text = log_ + offset + sizeof(Frame);
  text += message.header.copy(text, message.header.size());
  message.payload.copy(text, message.payload.size());
  last->next.store(offset, std::memory_order_release);
  if ((gap->second += room) == gap->first) gaps_.erase(gap);
  touched_ = std::max(touched_, offset + room);
  bytes_ += room;
  numbered_rows_ += message.rows;
  return true;
}

const Message* Outbox::Next(std::size_t window_bytes) {
  if (written_ == held_.size()) return nullptr;
  const Frame& next = *held_[written_];
  if (written_ != 0 && written_bytes_ + next.size() > window_bytes) return nullptr;
  if (outgoing_.seq != next.seq) {
    outgoing_.seq = 0;
    next.CopyTo(outgoing_);
  }
  return &outgoing_;
}

void Outbox::MarkWritten() { written_bytes_ += held_[written_++]->size(); }

void Outbox::Confirm(std::uint64_t seq) {
  while (!held_.empty() && oldest_seq_ <= seq) {
    const Frame& frame = *held_.front();
    const std::size_t room = Frame::RoomFor(frame.size());
    const auto begin = static_cast<std::size_t>(reinterpret_cast<const char*>(&frame) - log_);
    auto gap = gaps_.emplace(begin + room, begin).first;  // First, since it may throw.
    if (const auto before = gaps_.find(begin); before != gaps_.end()) {
      gap->second = before->second;
      gaps_.erase(before);
    }
    if (const auto after = std::next(gap); after != gaps_.end() && after->second == gap->first) {
      after->second = gap->second;
      gaps_.erase(gap);
    }
    reinterpret_cast<Frame*>(log_)->next.store(frame.next.load());
    held_.pop_front();
    ++oldest_seq_;
    bytes_ -= room;
    confirmed_rows_ += frame.rows;
    if (written_ > 0) {
      --written_;
      written_bytes_ -= frame.size();
    }
  }
}

void Outbox::Trim() noexcept {
  constexpr std::size_t kKeptBytes = std::size_t{1} << 20;
  if (!held_.empty() || touched_ <= kKeptBytes) return;
  DiscardPages(log_ + kKeptBytes, std::exchange(touched_, 0) - kKeptBytes);
}

void Outbox::Read(std::uint64_t seq, Message& message) const {
  held_[seq - oldest_seq_]->CopyTo(message);
}

void Outbox::Transfer(Archive& archive, const char* dead_log) {
  std::uint64_t end_seq = next_seq();
  archive(end_seq, numbered_rows_);
  if (!archive.loading()) return;
  // Those from `end_seq` on were never sent, and their rows are still in the rings.
  std::vector<const Frame*> frames;
  for (std::size_t offset = Frame::At(dead_log, 0).next; offset != 0;) {
    const Frame& frame = Frame::At(dead_log, offset);
    if (frame.seq >= end_seq) break;
    frames.push_back(&frame);
    numbered_rows_ -= frame.rows;
    offset = frame.next;
  }
  oldest_seq_ = end_seq - frames.size();
  confirmed_rows_ = numbered_rows_;
  Message message;
  for (const Frame* frame : frames) {
    frame->CopyTo(message);
    if (message.seq != next_seq() || !Push(message)) throw std::runtime_error("its log is damaged");
  }
}

void Outbox::Repeat(const Message& message) {
  --oldest_seq_;
  Push(message);
}

}  // namespace rankscope::internal
