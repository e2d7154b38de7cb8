#include "rankscope/nccl.h"

#include <array>
#include <atomic>
#include <limits>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/format.h"
#include "gpu/nccl_calls.h"
#include "gpu/registry.h"
#include "rankscope/config.h"
#include "record/comm_state.h"

namespace rankscope::nccl {
namespace {

using internal::Format;

using internal::gpu::NcclState;
using Kind = CollectiveKind;

struct DataType {
  Name name;
  std::uint64_t bytes = 0;
};

/// By number, since older headers lack the last ones.
DataType Describe(ncclDataType_t type) noexcept {
  static const std::array<DataType, 12> types = {{
      {"int8", 1},
      {"uint8", 1},
      {"int32", 4},
      {"uint32", 4},
      {"int64", 8},
      {"uint64", 8},
      {"float16", 2},
      {"float32", 4},
      {"float64", 8},
      {"bfloat16", 2},
      {"float8_e4m3", 1},
      {"float8_e5m2", 1},
  }};
  const auto index = static_cast<std::size_t>(type);
  return index < types.size() ? types[index] : DataType{};
}

/// The size that nccl-tests prints.
std::uint64_t Bytes(Kind kind, std::size_t count, const DataType& type, int ranks) noexcept {
  const bool per_rank = kind == Kind::kAllGather || kind == Kind::kReduceScatter ||
                        kind == Kind::kAllToAll || kind == Kind::kGather || kind == Kind::kScatter;
  std::uint64_t bytes = 0;
  const bool overflow = __builtin_mul_overflow(count, type.bytes * (per_rank ? ranks : 1), &bytes);
  return overflow ? std::numeric_limits<std::uint64_t>::max() : bytes;
}

template <typename Launch>
ncclResult_t Timed(NcclState& state, Kind kind, std::size_t count, ncclDataType_t type,
                   std::optional<int> peer, cudaStream_t stream, Launch launch) noexcept {
  if (state.plugin.Before(state.handle, state.communicator)) {
    const ncclResult_t result = launch();
    state.plugin.After();
    if (result == ncclSuccess || result == ncclInProgress) state.setups.Observe(ncclSuccess);
    return result;
  }
  const DataType element = Describe(type);
  const internal::gpu::NcclCall call{kind, Bytes(kind, count, element, state.communicator.size()),
                                     peer, element.name, stream};
  internal::gpu::TimedCall timed(state, call);
  return timed.End(launch());
}

/// FNV-1a, which may go on from an earlier `hash`.
std::uint64_t Hash(std::string_view bytes, std::uint64_t hash = 0xcbf29ce484222325) noexcept {
  for (const char byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

std::uint64_t Hash(const ncclUniqueId& id) noexcept {
  return Hash({id.internal, sizeof(id.internal)});
}

template <typename Launch>
ncclResult_t TimedSetup(NcclState& state, Launch launch) noexcept {
  const bool grouped = internal::gpu::InGroup();
  state.setups.Begin(state.communicator, grouped);
  return state.setups.Returned(launch(), grouped);
}

/// Unlike the system's ids, it is never given to a later thread, and a fork keeps it.
std::uint64_t ThisThread() noexcept {
  static std::atomic<std::uint64_t> threads{0};
  thread_local const std::uint64_t number = ++threads;
  return number;
}

}  // namespace

Comm::Comm(ncclComm_t comm, std::string_view label, const ncclUniqueId& unique_id,
           const std::vector<int>& members)
    : Comm(comm, label, Hash(unique_id), members) {}

Comm::Comm(ncclComm_t comm, std::string_view label, std::uint64_t id,
           const std::vector<int>& members) {
  // Asked once: NCCL refuses even these while a nonblocking communicator is busy.
  int rank = 0;
  int size = 0;
  int ordinal = 0;
  ncclResult_t result = comm != nullptr ? ncclCommCount(comm, &size) : ncclInvalidArgument;
  if (result == ncclSuccess) result = ncclCommUserRank(comm, &rank);
  if (result == ncclSuccess) result = ncclCommCuDevice(comm, &ordinal);
  if (result != ncclSuccess) {
    throw ConfigError(Format(
        "nccl::Comm \"{}\": NCCL cannot describe the communicator: {}. It must not be null, and a "
        "nonblocking one must have finished initialising",
        label, ncclGetErrorString(result)));
  }
  state_ = std::make_unique<NcclState>(comm, ordinal, label,
                                       Communicator(label, id, rank, size, members), members);
}

Comm::Comm(std::string_view label, int size, const ncclUniqueId& unique_id, int rank,
           const std::vector<int>& members)
    : state_(std::make_unique<NcclState>(
          nullptr, -1, label, Communicator(label, Hash(unique_id), rank, size, members), members)) {
  state_->unique_id = unique_id;
}

Comm::Comm(Comm&& other) noexcept = default;
Comm& Comm::operator=(Comm&& other) noexcept = default;
Comm::~Comm() = default;

ncclComm_t Comm::get() const noexcept { return state_->handle; }

const Communicator& Comm::communicator() const noexcept { return state_->communicator; }

ncclResult_t Comm::InitRank(ncclConfig_t* config) noexcept {
  if (get() != nullptr) return ncclInvalidUsage;
  NcclState& state = *state_;
  const int size = state.communicator.size();
  const int rank = state.communicator.rank();
  return TimedSetup(state, [&] {
    return config == nullptr
               ? ncclCommInitRank(&state.handle, size, state.unique_id, rank)
               : ncclCommInitRankConfig(&state.handle, size, state.unique_id, rank, config);
  });
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 18, 0)
ncclResult_t Comm::Split(int color, int key, ncclComm_t* child, std::uint64_t* child_id,
                         ncclConfig_t* config) noexcept {
  const ncclResult_t result =
      TimedSetup(*state_, [&] { return ncclCommSplit(get(), color, key, child, config); });
  if (result != ncclInvalidArgument) ++state_->splits;  // Every member counts the same ones.
  const std::array<std::uint64_t, 2> which = {state_->splits, static_cast<std::uint64_t>(color)};
  if (child_id != nullptr) {
    *child_id = Hash({reinterpret_cast<const char*>(which.data()), sizeof(which)},
                     Hash(internal::CommState::Of(state_->communicator)->id()));
  }
  return result;
}
#endif

ncclResult_t Comm::AllReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                             ncclRedOp_t op, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kAllReduce, count, type, std::nullopt, stream,
               [&] { return ncclAllReduce(send, recv, count, type, op, get(), stream); });
}

ncclResult_t Comm::AllGather(const void* send, void* recv, std::size_t send_count,
                             ncclDataType_t type, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kAllGather, send_count, type, std::nullopt, stream,
               [&] { return ncclAllGather(send, recv, send_count, type, get(), stream); });
}

ncclResult_t Comm::ReduceScatter(const void* send, void* recv, std::size_t recv_count,
                                 ncclDataType_t type, ncclRedOp_t op,
                                 cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kReduceScatter, recv_count, type, std::nullopt, stream,
               [&] { return ncclReduceScatter(send, recv, recv_count, type, op, get(), stream); });
}

ncclResult_t Comm::Broadcast(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                             int root, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kBroadcast, count, type, root, stream,
               [&] { return ncclBroadcast(send, recv, count, type, root, get(), stream); });
}

ncclResult_t Comm::Bcast(void* buffer, std::size_t count, ncclDataType_t type, int root,
                         cudaStream_t stream) noexcept {
  return Broadcast(buffer, buffer, count, type, root, stream);
}

ncclResult_t Comm::Reduce(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                          ncclRedOp_t op, int root, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kReduce, count, type, root, stream,
               [&] { return ncclReduce(send, recv, count, type, op, root, get(), stream); });
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t Comm::AlltoAll(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                            cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kAllToAll, count, type, std::nullopt, stream,
               [&] { return ncclAlltoAll(send, recv, count, type, get(), stream); });
}

ncclResult_t Comm::Gather(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                          int root, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kGather, count, type, root, stream,
               [&] { return ncclGather(send, recv, count, type, root, get(), stream); });
}

ncclResult_t Comm::Scatter(const void* send, void* recv, std::size_t count, ncclDataType_t type,
                           int root, cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kScatter, count, type, root, stream,
               [&] { return ncclScatter(send, recv, count, type, root, get(), stream); });
}
#endif

ncclResult_t Comm::Send(const void* send, std::size_t count, ncclDataType_t type, int peer,
                        cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kSend, count, type, peer, stream,
               [&] { return ncclSend(send, count, type, peer, get(), stream); });
}

ncclResult_t Comm::Recv(void* recv, std::size_t count, ncclDataType_t type, int peer,
                        cudaStream_t stream) noexcept {
  return Timed(*state_, Kind::kRecv, count, type, peer, stream,
               [&] { return ncclRecv(recv, count, type, peer, get(), stream); });
}

ncclResult_t Comm::GetAsyncError(ncclResult_t* state) noexcept {
  const ncclResult_t result = ncclCommGetAsyncError(get(), state);
  if (result != ncclSuccess) return result;
  state_->setups.Observe(*state);
  if (*state != ncclInProgress) state_->EndLaunching(*state);
  return result;
}

ncclResult_t Comm::Abort() noexcept {
  // What had finished must not be taken for aborted merely because nobody had looked yet.
  constexpr std::int64_t kLookNs = 100 * internal::kMillisecondNs;
  internal::gpu::FlushAll(internal::NowNs() + kLookNs);
  state_->communicator.MarkAborted();
  state_->plugin.Aborting();
  state_->EndLaunching(ncclRemoteError);
  state_->setups.Abort();
  return ncclCommAbort(get());
}

Group::Group() noexcept : result_(internal::gpu::StartGroup()), open_(result_ == ncclSuccess) {}

Group::~Group() { End(); }

ncclResult_t Group::End() noexcept {
  if (std::exchange(open_, false)) result_ = internal::gpu::EndGroup();
  return result_;
}

HeldGroup::HeldGroup(HeldGroup&& other) noexcept
    : thread_(other.thread_), depth_(std::exchange(other.depth_, 0)) {}

HeldGroup& HeldGroup::operator=(HeldGroup&& other) noexcept {
  HeldGroup taken(std::move(other));
  std::swap(thread_, taken.thread_);
  std::swap(depth_, taken.depth_);
  return *this;
}

HeldGroup::~HeldGroup() {
  while (open() && thread_ == ThisThread()) End();
}

ncclResult_t HeldGroup::Start() noexcept {
  if (open() && thread_ != ThisThread()) return ncclInvalidUsage;
  const ncclResult_t result = internal::gpu::StartGroup();
  if (result == ncclSuccess && depth_++ == 0) thread_ = ThisThread();
  return result;
}

ncclResult_t HeldGroup::End() noexcept {
  if (!open() || thread_ != ThisThread()) return ncclInvalidUsage;
  --depth_;
  return internal::gpu::EndGroup();
}

}  // namespace rankscope::nccl
