#pragma once

// When a NCCL call's two events are recorded: around the call, around its outermost group, or, for
// a nonblocking communicator, once its launch is seen.

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "gpu/nccl_plugin.h"
#include "gpu/nccl_setup.h"
#include "gpu/slot.h"
#include "rankscope/collective.h"
#include "rankscope/name.h"

namespace rankscope::internal::gpu {

/// What stands behind a nccl::Comm.
struct NcclState {
  NcclState(ncclComm_t comm, int device, std::string_view label, Communicator numbering,
            const std::vector<int>& members);
  ~NcclState();
  NcclState(const NcclState&) = delete;
  NcclState& operator=(const NcclState&) = delete;

  /// NCCL has finished launching, with this result.
  void EndLaunching(ncclResult_t result) noexcept;

  /// NCCL has finished launching at some unknown time, so a stop event could be anywhere.
  void DropLaunching() noexcept;

  ncclComm_t handle;
  int ordinal;  ///< Negative until it is known.
  Communicator communicator;
  std::atomic<Slot*> launching{nullptr};  ///< Started, and awaiting their stop events.
  Setups setups;
  PluginHandover plugin;
  ncclUniqueId unique_id{};  ///< For InitRank.
  std::uint64_t splits = 0;
};

struct NcclCall {
  CollectiveKind kind;
  std::uint64_t bytes;
  std::optional<int> peer;
  Name dtype;
  cudaStream_t stream;
};

/// Brackets one call into NCCL.
class TimedCall {
 public:
  TimedCall(NcclState& comm, const NcclCall& call) noexcept;

  /// Returns `result`.
  ncclResult_t End(ncclResult_t result) noexcept;

 private:
  Work MakeWork() const noexcept;

  NcclState& comm_;
  const NcclCall& call_;
  std::int64_t seq_;
  Slot* slot_ = nullptr;
  bool grouped_;
  bool publishing_;
  bool nvtx_;
};

/// Whether this thread has a group of ours open.
bool InGroup() noexcept;

ncclResult_t StartGroup() noexcept;
ncclResult_t EndGroup() noexcept;

}  // namespace rankscope::internal::gpu
