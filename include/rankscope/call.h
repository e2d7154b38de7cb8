#pragma once

#include <cstdint>
#include <optional>

#include "rankscope/collective.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/status.h"

namespace rankscope {

/// What a call has learned by its end. A field left unset stays as it began, or is measured.
struct CallResult {
  Status status = Status::kOk;
  std::optional<int> peer;
  std::optional<int> tag;
  std::optional<std::uint64_t> bytes;
  std::optional<std::int64_t> end_ns;      ///< By RowClockNs, if the end is heard of late.
  std::optional<std::int64_t> blocked_ns;  ///< For a source that measures waits itself.
};

/// A call from its posting to its completion, as one row of collectives.csv. Only the time in which
/// a thread is blocked on it counts as waiting.
///
/// It may be kept in a container and finish on another thread, but only one thread may use it at a
/// time. It takes the context of the thread that posts it, and may outlive its communicator.
class RANKSCOPE_API Call {
 public:
  /// The peer or tag of a receive that learns it at the end, and is numbered only then.
  static constexpr int kAny = -2;

  /// No call. Its methods do nothing.
  Call() noexcept = default;

  /// The arguments are as for a CollectiveTimer. If one end gives a tag, the other must too.
  Call(const Communicator& comm, CollectiveKind kind, std::optional<std::uint64_t> bytes,
       std::optional<int> peer = std::nullopt, std::optional<int> tag = std::nullopt,
       Name dtype = {}) noexcept;
  Call(Call&& other) noexcept;
  /// Finishes this call first.
  Call& operator=(Call&& other) noexcept;
  /// Finishes as `ok`, or as `threw` when an exception is leaving its scope.
  ~Call();

  /// This thread now waits for it, until Unblock or Finish.
  void Block() noexcept;

  /// This thread now waits for one of several calls. The wait counts for those that it finishes,
  /// and not for those that it unblocks.
  void BlockOnAny() noexcept;
  void Unblock() noexcept;

  /// This thread is about to test it. The time between such tests is waiting, except where
  /// the thread computed for more than 25 microseconds and a tenth of the wait so far.
  void Polled() noexcept;

  /// Records the row. Later calls do nothing. A `cancelled` call gives its number back.
  void Finish(const CallResult& result = {}) noexcept;

  /// For a call that turned out not to happen: it leaves no row, and gives its number back.
  void Discard() noexcept;

 private:
  void* slot_ = nullptr;
  int exceptions_ = 0;
};

/// A call that a source has numbered and timed itself. Points in time are by RowClockNs.
struct FinishedCall {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  Status status = Status::kOk;
  std::optional<std::int64_t> seq;  ///< From 1. Unset: the communicator's next number.
  std::optional<int> peer;
  std::optional<int> tag;
  std::optional<std::uint64_t> bytes;
  std::optional<std::int64_t> enqueue_ns;
  std::optional<std::int64_t> start_ns;
  std::optional<std::int64_t> duration_ns;
  std::optional<std::int64_t> blocked_ns;
  Name dtype;
  Name timer;  ///< Empty: "host".
  Name device;
};

/// Records it under this thread's context.
RANKSCOPE_API void AddCall(const Communicator& comm, const FinishedCall& call) noexcept;

/// Now, on the clock of this process's rows: monotonic, and close to Unix time.
RANKSCOPE_API std::int64_t RowClockNs() noexcept;

}  // namespace rankscope
