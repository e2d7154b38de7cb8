#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"
#include "rankscope/status.h"

namespace rankscope {

namespace internal {
class CommState;
}

enum class CollectiveKind : std::uint8_t {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kBarrier,
  kSend,
  kRecv,
  kCopy,
  kGroup,
  kScan,
  kNeighbor,  ///< An exchange with the neighbours in a topology, which every member calls.
  kSetup,     ///< Makes this communicator, or a new one from it.
  kTeardown,  ///< Ends it, and waits for the other members to do so.
};

/// The word in the `kind` column.
RANKSCOPE_API std::string_view ToString(CollectiveKind kind) noexcept;

/// One rank's membership of a group of ranks. It numbers the calls, so that they can be matched
/// across ranks: time every call on it, on every member. It may be destroyed before its timers end.
class RANKSCOPE_API Communicator {
 public:
  /// `label` is for people. `id` must be the same on, and only on, the members. `rank` is this
  /// member's place among the `size`. `members`, if given, holds each member's world rank.
  /// Throws ConfigError when these contradict each other.
  Communicator(std::string_view label, std::uint64_t id, int rank, int size,
               const std::vector<int>& members = {});
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  ~Communicator();

  int rank() const noexcept;
  int size() const noexcept;

  /// Says that the calls now in flight were cut short: they end as `aborted`.
  void MarkAborted() noexcept;

 private:
  friend class internal::CommState;

  internal::CommState* state_;
};

/// Times a collective, send or receive that runs on the host, as one row of collectives.csv.
class RANKSCOPE_API CollectiveTimer : detail::StackOnly {
 public:
  /// `bytes` is the size that nccl-tests prints: for all-gather, reduce-scatter, all-to-all, gather
  /// and scatter that is one rank's share times the communicator's size. `peer` is the other end
  /// or the root, as a rank in the communicator.
  CollectiveTimer(const Communicator& comm, CollectiveKind kind, std::uint64_t bytes,
                  std::optional<int> peer = std::nullopt, Name dtype = {}) noexcept;
  ~CollectiveTimer();

  /// Gives the row the status `failed`.
  void Fail() noexcept { status_ = Status::kFailed; }

 private:
  internal::CommState* comm_;
  detail::Ticket ticket_;
  std::int64_t seq_ = 0;
  CollectiveKind kind_;
  Status status_ = Status::kOk;
};

}  // namespace rankscope
