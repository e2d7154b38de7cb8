#pragma once

// The calls of a NCCL group that has not ended. NCCL launches none of them until then, so a group
// that is left open hangs the other ranks, and heartbeats must show it.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

#include "gpu/slot.h"
#include "gpu/timer.h"
#include "gpu/work.h"

namespace rankscope::internal::gpu {

struct NcclState;

/// One communicator and stream of a group, which makes one row.
struct Part {
  NcclState* comm = nullptr;  ///< Null if it was destroyed while the group was open.
  Target target;
  GroupBuilder calls;
  std::optional<EarlyStart> early;
  Slot* slot = nullptr;
};

/// Lent to a thread for one group, so a thread has nothing to free when it ends. All methods are
/// that thread's. They wait for the shipper only if the group has long been open.
class OpenGroup {
 public:
  /// Null if there is no room.
  static OpenGroup* Take() noexcept;

  /// Finds or adds the part. Null if there is no room.
  Part* PartOf(NcclState& comm, const Target& target) noexcept;

  /// Takes over `call`, as GroupBuilder::Add does.
  void Add(Part& part, Work& call) noexcept;

  /// Heartbeats stop listing it, so that the parts' calls may be changed and handed on.
  void Hide() noexcept;

  /// After Hide.
  void GiveBack() noexcept;

  Part* begin() noexcept { return parts_.data(); }
  Part* end() noexcept { return parts_.data() + count_; }

 private:
  friend class OpenGroupExtension;

  std::mutex mutex_;  ///< Keeps the shipper from `count_` and the parts' calls while they change.
  std::atomic<std::int64_t> shown_ns_{0};  ///< When its first call was made. 0 while hidden.
  OpenGroup* next_ever_taken_ = nullptr;
  bool ever_taken_ = false;
  std::size_t count_ = 0;
  std::array<Part, 128> parts_;
};

}  // namespace rankscope::internal::gpu
