#pragma once

// What a timer says about the work that it times, and the rows that this becomes.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "rankscope/collective.h"
#include "rankscope/context.h"
#include "rankscope/name.h"
#include "rankscope/status.h"
#include "record/comm_state.h"
#include "record/drops.h"
#include "wire/layout.h"
#include "wire/rows.h"

namespace rankscope::internal::gpu {

/// One collective, send or receive.
struct Call {
  std::int64_t seq = kNull<I64>;
  std::int64_t order = 0;
  std::int64_t bytes = 0;
  Call* next = nullptr;
  Name origin;
  std::int32_t peer = kNull<I32>;
  CollectiveKind kind = CollectiveKind::kGroup;
};

/// A scope, a call or a group of calls on one stream.
struct Work {
  Context context;
  std::int64_t enqueue_ns = 0;
  std::int32_t thread = 0;
  Name name;  ///< Of a scope, or a call's data type.
  std::int16_t depth = 0;

  CommState* comm = nullptr;  ///< Retained. Null for a scope.
  Call call;                  ///< For a group: its totals, with the calls behind `next`.
  std::int64_t group = kNull<I64>;
  std::int32_t num_calls = 1;

  std::uint64_t rows() const noexcept { return num_calls > 1 ? num_calls + 1 : 1; }
};

/// Where the work ran.
struct Place {
  std::string_view device;
  std::int64_t stream = kNull<I64>;
};

struct Timing {
  std::int64_t start_ns = kNull<I64>;
  std::int64_t duration_ns = kNull<I64>;
  Status status = Status::kOk;
};

/// A scope that this thread begins now.
Work ScopeWork(Name name, int depth) noexcept;

/// A call that this thread makes now. `seq` is from CommState::Enqueue.
RANKSCOPE_CROSSES Work CallWork(CommState& comm, std::int64_t seq, CollectiveKind kind,
                                std::uint64_t bytes, std::optional<int> peer, Name dtype) noexcept;

/// Gathers the calls that one NCCL group makes on one communicator and stream.
class RANKSCOPE_CROSSES GroupBuilder {
 public:
  /// Takes over `call`, which came from CallWork.
  void Add(Work& call) noexcept;

  /// After at least one Add: none of the calls will be made, so they give their numbers back.
  void Retract() noexcept;

  /// After at least one Add. With only one, the result is that call.
  Work& work() noexcept { return work_; }

  /// There was no room to list some of the calls, so the whole must be dropped.
  bool overflowed() const noexcept { return overflowed_; }

 private:
  void List(const Call& call) noexcept;

  Work work_;
  Call* last_ = nullptr;
  std::int64_t sent_ = 0;
  std::int64_t received_ = 0;
  bool overflowed_ = false;
};

/// An upper bound on what PublishRows puts into the ring.
std::size_t RowBytes(const Work& work) noexcept;

void PublishRows(const Work& work, const Place& place, const Timing& timing) noexcept;

/// `started` is 1, 0 or null.
RANKSCOPE_CROSSES void ListRows(const Work& work, const Place& place, std::int16_t started,
                                std::int64_t progress_ns,
                                const std::function<void(const PendingRow&)>& add);

/// Lets go of what `work` holds. `finished` tells its communicator that the calls are over.
void Dispose(Work& work, bool finished) noexcept;

/// Counts the rows that `work` would have been, and disposes of it.
RANKSCOPE_CROSSES void DropWork(Work& work, Drop reason) noexcept;

std::size_t GroupCallBytes() noexcept;

}  // namespace rankscope::internal::gpu
