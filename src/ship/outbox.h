#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

#include "rankscope/sink.h"
#include "ship/spare_payloads.h"

namespace rankscope::internal {

/// The numbered messages that are not yet confirmed, and how far the sink has got through them.
class Outbox {
 public:
  using Entry = std::shared_ptr<Message>;  ///< Read-only while anyone shares it.

  /// Its `seq` must be next_seq().
  void Push(Entry message);

  /// The next message to write; null if there is none, or if it would overfill the window.
  Entry Next(std::size_t window_bytes) const;
  void MarkWritten();

  /// A new connection: everything is unwritten again.
  void Rewind() noexcept { written_ = written_bytes_ = 0; }

  /// Lets go of everything up to and including `seq`.
  void Confirm(std::uint64_t seq);

  SparePayloads& spares() noexcept { return spares_; }
  const std::deque<Entry>& held() const noexcept { return held_; }
  std::size_t bytes() const noexcept { return bytes_; }
  std::uint64_t next_seq() const noexcept { return oldest_seq_ + held_.size(); }
  std::uint64_t oldest_seq() const noexcept { return oldest_seq_; }
  std::uint64_t numbered_rows() const noexcept { return numbered_rows_; }
  std::uint64_t confirmed_rows() const noexcept { return confirmed_rows_; }

 private:
  std::deque<Entry> held_;
  SparePayloads spares_;
  std::size_t bytes_ = 0;
  std::size_t written_ = 0;
  std::size_t written_bytes_ = 0;
  std::uint64_t oldest_seq_ = 1;
  std::uint64_t numbered_rows_ = 0;
  std::uint64_t confirmed_rows_ = 0;
};

}  // namespace rankscope::internal
