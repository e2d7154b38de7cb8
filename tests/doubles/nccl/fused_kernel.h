#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "doubles/cuda/machine.h"
#include "doubles/nccl/fabric.h"
#include "doubles/nccl/profiler.h"

namespace rankscope::doubles {

struct NcclCall {
  enum Kind {
    kAllReduce,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kBroadcast,
    kReduce,
    kGather,
    kScatter,
    kSend,
    kRecv,
  };

  Kind kind;
  const void* send;
  void* recv;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;  ///< Or the root.
  CUstream stream;
  std::vector<void*> issued = {};  ///< The profiler's handles.

  std::size_t bytes() const;
};

/// One member of a communicator.
struct NcclRank {
  NcclRank(const ncclUniqueId& id, int own_rank, int ranks, CUcontext own_context)
      : fabric(id, own_rank, ranks, own_context->device),
        rank(own_rank),
        size(ranks),
        context(own_context) {}

  Fabric fabric;
  int rank;
  int size;
  CUcontext context;
  std::optional<std::int64_t> aborted_ns;

  // A communicator runs one kernel at a time, whatever their streams.
  std::uint64_t kernels_launched = 0;
  std::uint64_t kernels_ended = 0;
  std::int64_t free_ns = 0;

  Profiler profiler{*this};
};

/// The calls that one group makes on one communicator. It holds up all of their streams, begins
/// when the last of those reaches it, and ends a transfer time after the last peer has begun.
class FusedKernel : public Kernel {
 public:
  FusedKernel(std::shared_ptr<NcclRank> rank, const std::vector<NcclCall>& calls,
              std::size_t streams);

  std::optional<std::int64_t> Poll(CUstream stream, std::int64_t start_ns, bool& moved) override;

  /// Its streams have gone past its end.
  void Passed();

  KernelEvents events;

 private:
  struct Collective {
    NcclCall call;
    std::vector<std::vector<char>> parts;  // From each rank.
  };

  void Plan(const NcclCall& call);
  void Add(Fabric::Lane lane, int peer, bool outgoing, const void* data, std::size_t bytes,
           const NcclCall& call);
  bool Exchange(bool& moved);

  std::shared_ptr<NcclRank> rank_;
  std::uint64_t number_;
  std::size_t streams_;
  std::map<CUstream, std::int64_t> reached_ns_;
  std::vector<Transfer> transfers_;
  std::vector<Collective> collectives_;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  std::size_t network_bytes_ = 0;
  std::optional<std::int64_t> begin_ns_;
  std::optional<std::int64_t> end_ns_;
};

}  // namespace rankscope::doubles
