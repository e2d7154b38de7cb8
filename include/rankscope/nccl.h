#pragma once

// NCCL's calls, timed on the GPU. Link rankscope::nccl.

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "rankscope/collective.h"
#include "rankscope/export.h"
#include "rankscope/scope.h"

namespace rankscope {

namespace internal::gpu {
struct NcclState;
}

namespace nccl {

/// Makes NCCL calls on one communicator, each as a row of collectives.csv. A method takes NCCL's
/// arguments less the communicator, and returns NCCL's result, whether or not anything is recorded.
///
/// It does not own the `ncclComm_t`, and may be destroyed while its calls are in flight. As with
/// NCCL, one thread may use it at a time. Group calls with Group or HeldGroup: inside a bare
/// `ncclGroupStart`, which cannot be detected, they would measure nothing.
class RANKSCOPE_API Comm {
 public:
  /// `comm` must have finished initialising. `label` is for people. `members`, if given, holds
  /// each member's world rank. Throws ConfigError.
  Comm(ncclComm_t comm, std::string_view label, const ncclUniqueId& unique_id,
       const std::vector<int>& members = {});

  /// For a communicator from `ncclCommSplit` or `ncclCommInitAll`. `id` must be the same on, and
  /// only on, its members.
  Comm(ncclComm_t comm, std::string_view label, std::uint64_t id,
       const std::vector<int>& members = {});

  /// For a communicator that InitRank will make, so that its set-up is timed too.
  Comm(std::string_view label, int size, const ncclUniqueId& unique_id, int rank,
       const std::vector<int>& members = {});

  /// The Comm that was moved from may only be destroyed or assigned to.
  Comm(Comm&& other) noexcept;
  Comm& operator=(Comm&& other) noexcept;
  ~Comm();

  ncclComm_t get() const noexcept;

  /// Gives the rank and size, and lets a cuda::CollectiveTimer share this numbering of calls.
  const Communicator& communicator() const noexcept;

  /// `ncclCommInitRank`, or with a `config` `ncclCommInitRankConfig`, timed on the host as this
  /// communicator's first call, of the kind `setup`. Afterwards `get` gives the handle, which is
  /// yours to destroy. A Comm that has a handle already returns `ncclInvalidUsage`.
  ncclResult_t InitRank(ncclConfig_t* config = nullptr) noexcept;

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 18, 0)
  /// `ncclCommSplit`, as a `setup` call on this communicator. `*child_id` becomes the `id` for the
  /// new one's Comm.
  ncclResult_t Split(int color, int key, ncclComm_t* child, std::uint64_t* child_id,
                     ncclConfig_t* config = nullptr) noexcept;
#endif

  ncclResult_t AllReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                         ncclRedOp_t op, cudaStream_t stream) noexcept;
  ncclResult_t AllGather(const void* send, void* recv, std::size_t send_count, ncclDataType_t type,
                         cudaStream_t stream) noexcept;
  ncclResult_t ReduceScatter(const void* send, void* recv, std::size_t recv_count,
                             ncclDataType_t type, ncclRedOp_t op, cudaStream_t stream) noexcept;
  ncclResult_t Broadcast(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                         int root, cudaStream_t stream) noexcept;
  ncclResult_t Bcast(void* buffer, std::size_t count, ncclDataType_t type, int root,
                     cudaStream_t stream) noexcept;
  ncclResult_t Reduce(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                      ncclRedOp_t op, int root, cudaStream_t stream) noexcept;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  ncclResult_t AlltoAll(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                        cudaStream_t stream) noexcept;
  ncclResult_t Gather(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                      int root, cudaStream_t stream) noexcept;
  ncclResult_t Scatter(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                       int root, cudaStream_t stream) noexcept;
#endif
  ncclResult_t Send(const void* send, std::size_t count, ncclDataType_t type, int peer,
                    cudaStream_t stream) noexcept;
  ncclResult_t Recv(void* recv, std::size_t count, ncclDataType_t type, int peer,
                    cudaStream_t stream) noexcept;

  /// `ncclCommGetAsyncError`. After a nonblocking communicator has returned `ncclInProgress`, poll
  /// this one: the timing of those calls ends when it sees that they were launched, and
  /// that of a set-up when it sees that it is over.
  ncclResult_t GetAsyncError(ncclResult_t* state) noexcept;

  /// `ncclCommAbort`, which frees the communicator. The calls in flight end as `aborted`.
  /// Unlike the other methods, a watchdog thread may call it.
  ncclResult_t Abort() noexcept;

 private:
  std::unique_ptr<internal::gpu::NcclState> state_;
};

/// `ncclGroupStart` and `ncclGroupEnd`. Groups may nest. NCCL fuses the outermost one's calls, so
/// they are timed together, as one row for each communicator and stream.
class RANKSCOPE_API Group : detail::StackOnly {
 public:
  Group() noexcept;
  /// Ends the group if End was not called, and so loses NCCL's result.
  ~Group();

  /// Returns the result of `ncclGroupEnd`, also when called again.
  ncclResult_t End() noexcept;

 private:
  ncclResult_t result_;
  bool open_;
};

/// A Group for an interpreter, where one instruction opens it and a later one closes it. Keep one
/// in the worker. It may be moved, but NCCL ties a group to the thread that started it.
class RANKSCOPE_API HeldGroup {
 public:
  HeldGroup() noexcept = default;
  HeldGroup(HeldGroup&& other) noexcept;
  /// These two end what is open, if they run on its thread, and so lose NCCL's result.
  HeldGroup& operator=(HeldGroup&& other) noexcept;
  ~HeldGroup();

  /// `ncclGroupStart` and `ncclGroupEnd`, which may nest. An End without a Start, or either on
  /// another thread while it is open, does nothing and returns `ncclInvalidUsage`.
  ncclResult_t Start() noexcept;
  ncclResult_t End() noexcept;

  bool open() const noexcept { return depth_ > 0; }

 private:
  std::uint64_t thread_ = 0;
  int depth_ = 0;
};

}  // namespace nccl
}  // namespace rankscope
