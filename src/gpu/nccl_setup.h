#pragma once

// When a set-up ends: as NCCL returns, with its outermost group, or, for a nonblocking
// communicator, when a poll sees it.

#include <nccl.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

#include "rankscope/call.h"
#include "rankscope/collective.h"

namespace rankscope::internal::gpu {

/// The open `setup` calls of one communicator. Only Abort may run beside the other methods.
class Setups {
 public:
  Setups() = default;
  ~Setups();
  Setups(const Setups&) = delete;
  Setups& operator=(const Setups&) = delete;

  /// These two bracket a call into NCCL, and the second returns `result`.
  void Begin(const Communicator& comm, bool grouped) noexcept;
  ncclResult_t Returned(ncclResult_t result, bool grouped) noexcept;

  /// These two bracket this thread's outermost `ncclGroupEnd`.
  static void BeforeGroupEnd() noexcept;
  static void AfterGroupEnd(ncclResult_t result) noexcept;

  /// NCCL has given the communicator's state. A thread that asks in vain is waiting from then on.
  void Observe(ncclResult_t state) noexcept;

  void Abort() noexcept { Finish(Status::kAborted); }

 private:
  void Block(bool blocked) noexcept;
  void Settle(ncclResult_t result) noexcept;
  void Fail(ncclResult_t error) noexcept;
  void Finish(Status status) noexcept;

  std::mutex mutex_;                      ///< Guards the calls. Never held in a call into NCCL.
  std::array<rankscope::Call, 8> calls_;  ///< Several only when a group splits it several times.
  std::atomic<std::size_t> count_{0};
  bool blocked_ = false;
  bool grouped_ = false;  ///< It is in this thread's list for the end of the group.
  Setups* next_grouped_ = nullptr;
};

}  // namespace rankscope::internal::gpu
