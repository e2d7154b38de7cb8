// NCCL's functions: communicators, groups, and when work reaches a stream.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "doubles/cuda/machine.h"
#include "doubles/nccl/fused_kernel.h"

using rankscope::doubles::Fabric;
using rankscope::doubles::FusedKernel;
using rankscope::doubles::Locked;
using rankscope::doubles::Machine;
using rankscope::doubles::NcclCall;
using rankscope::doubles::NcclRank;
using rankscope::doubles::Op;
using rankscope::doubles::Profiler;

struct ncclComm {
  struct Split {
    std::uint64_t number;
    ncclComm_t* out;
    bool blocking;
    ncclComm_t child = nullptr;  ///< Made once all have chosen, and given out once all have joined.
  };

  std::shared_ptr<NcclRank> rank;  ///< Null once destroyed.
  bool blocking = true;
  bool launching = false;
  std::deque<Split> splits;
};

namespace {

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<std::pair<ncclComm_t, std::vector<NcclCall>>> calls;
  std::vector<ncclComm_t> joining;
};

thread_local Group group;

NcclRank& RankOf(ncclComm_t comm) {
  if (!comm->rank) rankscope::doubles::Violation("a communicator was used after it was freed");
  return *comm->rank;
}

ncclComm_t NewComm(const ncclUniqueId& id, int rank, int size, CUcontext context, bool blocking) {
  static auto* comms = new std::deque<ncclComm>;  // Kept, so that use after free can be caught.
  ncclComm& comm = comms->emplace_back();
  comm.rank = std::make_shared<NcclRank>(id, rank, size, context);
  comm.blocking = blocking;
  return &comm;
}

/// Goes as far as the other ranks allow, and says whether the split is over.
bool Advance(const NcclRank& parent, ncclComm::Split& split) {
  if (split.child == nullptr) {
    const auto choices = parent.fabric.Choices(split.number);
    if (!choices) return false;
    const auto [color, key] = (*choices)[parent.rank];
    if (color == NCCL_SPLIT_NOCOLOR) return true;
    int rank = 0;
    int size = 0;
    for (int other = 0; other < parent.size; ++other) {
      if ((*choices)[other].color != color) continue;
      ++size;
      rank += std::pair((*choices)[other].key, other) < std::pair(key, parent.rank) ? 1 : 0;
    }
    ncclUniqueId id = {};
    (parent.fabric.name() + "-" + std::to_string(split.number) + "-" + std::to_string(color))
        .copy(id.internal, sizeof(id.internal));
    split.child = NewComm(id, rank, size, parent.context, split.blocking);
  }
  if (split.child->rank->fabric.JoinResult() == ncclInProgress) return false;
  split.child->rank->profiler.Init();
  *split.out = split.child;
  return true;
}

ncclResult_t State(ncclComm_t comm) {
  NcclRank& rank = RankOf(comm);
  while (!comm->splits.empty() && Advance(rank, comm->splits.front())) comm->splits.pop_front();
  const ncclResult_t joined = rank.fabric.JoinResult();
  if (joined == ncclSuccess) rank.profiler.Init();
  return joined == ncclSuccess && (comm->launching || !comm->splits.empty()) ? ncclInProgress
                                                                             : joined;
}

ncclResult_t CheckReady(ncclComm_t comm) {
  return comm != nullptr && State(comm) == ncclSuccess ? ncclSuccess : ncclInvalidArgument;
}

/// Keeps bytes moving for other processes while this one makes no call.
void StartProxy() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] {
      for (;;) {
        bool busy = false;
        if (const Locked machine; !machine->behaviour.manual_clock && !machine->exiting) {
          machine->Pump();
          busy = !machine->busy.empty();
        }
        std::this_thread::sleep_for(std::chrono::microseconds(busy ? 100 : 2000));
      }
    }).detach();
  });
}

void Launch(const std::shared_ptr<NcclRank>& rank, const std::vector<NcclCall>& calls) {
  Machine& machine = Machine::Get();
  std::set<CUstream> streams;
  for (const NcclCall& call : calls) streams.insert(call.stream);
  const auto queue = [](CUstream stream, const std::shared_ptr<FusedKernel>& kernel) {
    Op op;
    op.kernel = kernel;
    op.effect = [kernel] { kernel->Passed(); };
    Machine::Get().Queue(stream, std::move(op));
  };
  if (CUstream first = *streams.begin(); first->capture != nullptr) {
    machine.Submit(first, [=, reported = rank->profiler.ReportsReplays()](CUstream on) {
      const auto kernel = std::make_shared<FusedKernel>(rank, calls, 1);
      if (reported) {
        Op host_node;
        host_node.effect = [=] { rank->profiler.Launch(calls, kernel->events); };
        Machine::Get().Queue(on, std::move(host_node));
      }
      queue(on, kernel);
    });
    return;
  }
  const auto kernel = std::make_shared<FusedKernel>(rank, calls, streams.size());
  rank->profiler.Launch(calls, kernel->events);
  for (CUstream stream : streams) queue(stream, kernel);
}

ncclResult_t EndOutermostGroup(Locked& machine) {
  const Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess) return ended.error;

  ncclResult_t result = ncclSuccess;
  for (ncclComm_t comm : ended.joining) {
    while (comm->blocking && State(comm) == ncclInProgress) {
      machine.lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      machine.lock.lock();
      for (ncclComm_t other : ended.joining) State(other);  // Its split may need theirs.
    }
    if (result == ncclSuccess) result = comm->blocking ? State(comm) : ncclInProgress;
  }

  std::set<std::pair<bool, bool>> sorts;  // One group cannot mix these.
  for (const auto& [comm, calls] : ended.calls) {
    for (const NcclCall& call : calls)
      sorts.emplace(comm->blocking, call.stream->capture != nullptr);
  }
  if (sorts.size() > 1) return ncclInvalidUsage;
  for (const auto& [comm, calls] : ended.calls) {
    if (comm->blocking) {
      Launch(comm->rank, calls);
      continue;
    }
    comm->launching = true;
    result = ncclInProgress;
    machine->After(machine->behaviour.nccl_launch_delay_ns, [late = comm, late_calls = calls] {
      if (late->rank) Launch(late->rank, late_calls);
      late->launching = false;
    });
  }
  return result;
}

ncclResult_t EndGroup(Locked& machine) {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  Profiler::GroupEnding();
  const ncclResult_t result = EndOutermostGroup(machine);
  Profiler::GroupEnded();
  return result;
}

ncclResult_t AddCall(const Locked& machine, ncclComm_t comm, NcclCall call) {
  if (CheckReady(comm) != ncclSuccess) return ncclInvalidArgument;
  const NcclRank& rank = *comm->rank;
  if (call.type < 0 || call.type >= ncclNumTypes || call.peer < 0 || call.peer >= rank.size) {
    return ncclInvalidArgument;
  }
  if (machine->sticky != CUDA_SUCCESS ||
      machine->Resolve(call.stream, rank.context) != CUDA_SUCCESS ||
      call.stream->context != rank.context || machine->CheckUsable(call.stream) != CUDA_SUCCESS) {
    return ncclUnhandledCudaError;
  }

  const bool collective = call.kind != NcclCall::kSend && call.kind != NcclCall::kRecv;
  if (collective && call.count == 0) return ncclSuccess;
  if (collective && rank.size == 1) {
    // A copy, queued at once even inside a group, or nothing at all.
    if (call.send == call.recv) return ncclSuccess;
    Op op;
    op.duration_ns = machine->behaviour.nccl_latency_ns;
    op.effect = [call] { std::memmove(call.recv, call.send, call.bytes()); };
    machine->Submit(call.stream, [op](CUstream on) { Machine::Get().Queue(on, op); });
    return ncclSuccess;
  }

  auto found = std::find_if(group.calls.begin(), group.calls.end(),
                            [&](const auto& entry) { return entry.first == comm; });
  if (found == group.calls.end()) found = group.calls.insert(found, {comm, {}});
  comm->rank->profiler.Issue(call, group.depth);
  found->second.push_back(call);
  return ncclSuccess;
}

/// A call outside any group is a group of one. An error is kept for the outermost end.
template <typename Body>
ncclResult_t InGroup(Body body) {
  Locked machine;
  machine->Pump();
  ++group.depth;
  const ncclResult_t result = body(machine);
  if (group.error == ncclSuccess) group.error = result;
  const ncclResult_t ended = EndGroup(machine);
  return result != ncclSuccess ? result : ended;
}

ncclResult_t Enqueue(ncclComm_t comm, const NcclCall& call) {
  return InGroup([&](const Locked& machine) { return AddCall(machine, comm, call); });
}

ncclResult_t Join(ncclComm_t* comm, int size, const ncclUniqueId& id, int rank, CUcontext context,
                  bool blocking) {
  if (size < 1 || size > Fabric::kMostRanks || rank < 0 || rank >= size) return ncclInvalidArgument;
  if (context == nullptr || !context->active) return ncclUnhandledCudaError;
  StartProxy();
  *comm = NewComm(id, rank, size, context, blocking);
  group.joining.push_back(*comm);
  return ncclSuccess;
}

ncclResult_t Describe(ncclComm_t comm, int* value, int (*read)(const NcclRank&)) {
  const Locked machine;
  const ncclResult_t result = CheckReady(comm);
  if (result == ncclSuccess) *value = read(*comm->rank);
  return result;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {"no error",       "unhandled cuda error", "system error",
                                    "internal error", "invalid argument",     "invalid usage",
                                    "remote error",   "in progress"};
  return result >= 0 && result <= ncclInProgress ? kTexts[result] : "unknown result code";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::random_device random;
  std::snprintf(id->internal, sizeof(id->internal), "/rankscope-double-%d-%x%x", getpid(), random(),
                random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const bool blocking = config == nullptr || config->blocking != 0;
  return InGroup([&](const Locked&) {
    return Join(comm, size, id, rank, rankscope::doubles::ThisThread().current(), blocking);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  std::vector<CUcontext> contexts(std::max(size, 0));
  for (int rank = 0; rank < size; ++rank) {
    const int device = devices != nullptr ? devices[rank] : rank;
    if (cuInit(0) != CUDA_SUCCESS ||
        cuDevicePrimaryCtxRetain(&contexts[rank], device) != CUDA_SUCCESS) {
      return ncclUnhandledCudaError;
    }
  }
  return InGroup([&](const Locked&) {
    ncclResult_t result = ncclSuccess;
    for (int rank = 0; rank < size && result == ncclSuccess; ++rank) {
      result = Join(&comms[rank], size, id, rank, contexts[rank], true);
    }
    return result;
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return InGroup([&](const Locked&) {
    if (child == nullptr || CheckReady(comm) != ncclSuccess) return ncclInvalidArgument;
    *child = nullptr;
    comm->splits.push_back({comm->rank->fabric.Choose(comm->rank->rank, {color, key}), child,
                            config != nullptr ? config->blocking != 0 : comm->blocking});
    group.joining.push_back(comm);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  const Locked machine;
  machine->Pump();
  RankOf(comm);
  comm->rank.reset();  // Its kernels keep what they need.
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  const Locked machine;
  machine->Pump();
  RankOf(comm).aborted_ns = machine->Now();
  const std::shared_ptr<NcclRank> rank = std::move(comm->rank);
  machine->Pump();
  rank->profiler.Finalize();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm == nullptr || state == nullptr) return ncclInvalidArgument;
  const Locked machine;
  machine->Pump();
  *state = State(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return Describe(comm, count, [](const NcclRank& member) { return member.size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return Describe(comm, rank, [](const NcclRank& member) { return member.rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return Describe(comm, device, [](const NcclRank& member) { return member.context->device; });
}

ncclResult_t ncclGroupStart() {
  const Locked machine;
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Locked machine;
  return EndGroup(machine);
}

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kAllReduce, send, recv, count, type, op, 0, stream});
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kAllGather, send, recv, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kReduceScatter, send, recv, count, type, op, 0, stream});
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kAllToAll, send, recv, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kBroadcast, send, recv, count, type, ncclSum, root, stream});
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kReduce, send, recv, count, type, op, root, stream});
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kGather, send, recv, count, type, ncclSum, root, stream});
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kScatter, send, recv, count, type, ncclSum, root, stream});
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kSend, send, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Enqueue(comm, {NcclCall::kRecv, nullptr, recv, count, type, ncclSum, peer, stream});
}

}  // extern "C"
