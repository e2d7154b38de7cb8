#pragma once

// A recorder's part of the black box: its unconfirmed messages, and the shipper's state when it
// last made one. Rings keep their records from that point on, so recovery can go on from there.

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/mapping.h"
#include "rankscope/config.h"
#include "ship/archive.h"

namespace rankscope::internal {

/// When and how a process ended, as far as that is known.
struct Ending {
  std::optional<std::int64_t> time_ns;
  std::optional<int> exit_code;
  std::string signal;
  bool died = false;  ///< False for one that left through `exit`, or replaced its program.
};

/// What a keeper needs in order to deliver as the process would have.
struct Destination {
  void Transfer(Archive& archive) {
    archive(endpoint, key, spool, directory, clock_id, clock_base_ns, buffer_bytes);
  }

  std::string endpoint, key, spool, directory, clock_id;
  std::int64_t clock_base_ns = 0;
  std::size_t buffer_bytes = 0;
};

/// The start of the file. The outbox's log follows it.
struct alignas(kPageBytes) JournalHead {
  enum class State : std::uint8_t { kStarting, kShipping, kStopped, kStoppedWithExitCode };
  using Layout = std::array<char, 128>;

  /// Differs between builds that cannot read each other's black boxes.
  static Layout OwnLayout();

  Archive Settings(Archive::Direction direction) noexcept {
    return {direction, settings.data(), settings.size()};
  }
  Archive Checkpoint(Archive::Direction direction, int number) noexcept {
    return {direction, checkpoints[number % 2].data(), checkpoints[0].size()};
  }
  char* log() noexcept { return reinterpret_cast<char*>(this + 1); }

  Layout layout;
  /// Robust, and held by the shipper's thread. The kernel lets go of it as the first step of a
  /// death or an `exec`, long before the process's memory is freed and its parent is told.
  pthread_mutex_t alive;
  std::atomic<State> state;
  std::atomic<int> checkpoint;  ///< The one that is whole, 1 or 2; else 0.
  std::atomic<std::int64_t> alive_ns;
  std::uint64_t recorder;  ///< Its number in the process.
  std::array<char, 16 << 10> settings;
  std::array<std::array<char, 8 << 20>, 2> checkpoints;
};

/// The descriptors that a process sends its keeper, in this order. The last may be missing.
enum HandedFile : std::uint8_t { kJournalFile, kBoxFile, kProcessFile, kHandedFiles };

class Journal {
 public:
  /// With `hand_over`, it gives the journal and the box to the keeper, if there is one. Otherwise
  /// it is only the outbox's memory. Throws std::system_error if there is none.
  Journal(const Config& config, bool hand_over);

  bool kept() const noexcept { return kept_; }
  char* log() const noexcept { return head().log(); }
  std::size_t log_bytes() const noexcept { return memory_->size() - sizeof(JournalHead); }

  /// Replaces the checkpoint in one step. If `save` throws there is none, until the next.
  void Save(const std::function<void(Archive&)>& save) noexcept;

  /// The shipper's thread calls these two first and last.
  void ThreadBegins() noexcept;
  void ThreadEnds() noexcept;

  void NoteAlive(std::int64_t now_ns) noexcept;

  /// The recorder did not start after all.
  void Withdraw() noexcept;

  /// All is delivered, spooled or given up.
  void NoteStopped(bool told_exit_code) noexcept;

 private:
  JournalHead& head() const noexcept { return *reinterpret_cast<JournalHead*>(memory_->data()); }
  void HandOver(const Config& config, std::size_t bytes);

  std::optional<Mapping> memory_;
  bool kept_ = false;
};

}  // namespace rankscope::internal
