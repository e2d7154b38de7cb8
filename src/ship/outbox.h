#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>

#include "rankscope/sink.h"
#include "ship/archive.h"

namespace rankscope::internal {

/// The numbered messages that are not yet confirmed, and how far the sink has got through them.
///
/// They lie in a log, as a list that is whole at every instruction. Each takes the lowest gap that
/// it fits, so the same few pages serve as long as the sink keeps up.
class Outbox {
 public:
  /// `log` is zeros from MapMemory.
  Outbox(char* log, std::size_t bytes);

  /// Its `seq` must be next_seq(). False if the log has no room.
  bool Push(const Message& message);

  /// The next message to write; null if there is none, or if it would overfill the window.
  /// It stays as it is until the next call, or Trim.
  const Message* Next(std::size_t window_bytes);
  void MarkWritten();

  /// A new connection: everything is unwritten again.
  void Rewind() noexcept { written_ = written_bytes_ = 0; }

  /// Lets go of everything up to and including `seq`.
  void Confirm(std::uint64_t seq);

  /// If it is empty, gives back the memory that a backlog took.
  void Trim() noexcept;

  /// One of those that are held.
  void Read(std::uint64_t seq, Message& message) const;

  /// When loading, it takes the messages that `dead_log` has and the archive knows of.
  void Transfer(Archive& archive, const char* dead_log);

  /// Holds the last message again, which was confirmed and has no rows.
  void Repeat(const Message& message);

  bool empty() const noexcept { return held_.empty(); }
  std::size_t bytes() const noexcept { return bytes_; }
  std::uint64_t next_seq() const noexcept { return oldest_seq_ + held_.size(); }
  std::uint64_t oldest_seq() const noexcept { return oldest_seq_; }
  std::uint64_t numbered_rows() const noexcept { return numbered_rows_; }
  std::uint64_t confirmed_rows() const noexcept { return confirmed_rows_; }

 private:
  struct Frame;

  char* log_;
  std::deque<Frame*> held_;
  std::map<std::size_t, std::size_t> gaps_;  // From where each ends to where it begins.
  std::size_t touched_ = 0;
  Message outgoing_;
  std::size_t bytes_ = 0;
  std::size_t written_ = 0;
  std::size_t written_bytes_ = 0;
  std::uint64_t oldest_seq_ = 1;
  std::uint64_t numbered_rows_ = 0;
  std::uint64_t confirmed_rows_ = 0;
};

}  // namespace rankscope::internal
