#include "doubles/nccl/fused_kernel.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

namespace rankscope::doubles {
namespace {

using Parts = std::vector<std::vector<char>>;

template <typename T>
void Reduce(const Parts& parts, ncclRedOp_t op, void* result) {
  for (std::size_t at = 0; at < parts[0].size(); at += sizeof(T)) {
    T total{};
    for (const std::vector<char>& part : parts) {
      T value;
      std::memcpy(&value, &part[at], sizeof(T));
      if (&part == &parts.front()) {
        total = value;
      } else if (op == ncclMin || op == ncclMax) {
        total = op == ncclMin ? std::min(total, value) : std::max(total, value);
      } else {
        total = static_cast<T>(op == ncclProd ? total * value : total + value);
      }
    }
    if (op == ncclAvg) total = static_cast<T>(total / static_cast<T>(parts.size()));
    std::memcpy(static_cast<char*>(result) + at, &total, sizeof(T));
  }
}

void Combine(const NcclCall& call, const Parts& parts) {
  if (call.kind != NcclCall::kAllReduce && call.kind != NcclCall::kReduceScatter &&
      call.kind != NcclCall::kReduce) {
    char* to = static_cast<char*>(call.recv);
    for (const std::vector<char>& part : parts) to = std::copy(part.begin(), part.end(), to);
    return;
  }
  using Reducer = void (*)(const Parts&, ncclRedOp_t, void*);
  static const std::map<ncclDataType_t, Reducer> reducers = {
      {ncclInt8, Reduce<std::int8_t>},   {ncclUint8, Reduce<std::uint8_t>},
      {ncclInt32, Reduce<std::int32_t>}, {ncclUint32, Reduce<std::uint32_t>},
      {ncclInt64, Reduce<std::int64_t>}, {ncclUint64, Reduce<std::uint64_t>},
      {ncclFloat32, Reduce<float>},      {ncclFloat64, Reduce<double>},
  };
  if (reducers.count(call.type) == 0) Violation("cannot reduce floats of under 32 bits");
  reducers.at(call.type)(parts, call.op, call.recv);
}

}  // namespace

std::size_t NcclCall::bytes() const {
  constexpr std::size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return count * kSizes[type];
}

FusedKernel::FusedKernel(std::shared_ptr<NcclRank> rank, const std::vector<NcclCall>& calls,
                         std::size_t streams)
    : rank_(std::move(rank)), number_(rank_->kernels_launched++), streams_(streams) {
  for (const NcclCall& call : calls) Plan(call);
}

void FusedKernel::Plan(const NcclCall& call) {
  const std::size_t bytes = call.bytes();
  network_bytes_ = std::max(network_bytes_, bytes);
  if (call.kind == NcclCall::kSend || call.kind == NcclCall::kRecv) {
    const bool sending = call.kind == NcclCall::kSend;
    Add(Fabric::kData, call.peer, sending, sending ? call.send : call.recv, bytes, call);
    Add(Fabric::kReady, call.peer, !sending, nullptr, 0, call);
    return;
  }

  // Every rank hears from every rank, if only an empty message. So rooted calls wait for all too.
  const bool from_root = call.kind == NcclCall::kBroadcast || call.kind == NcclCall::kScatter;
  const bool to_root = call.kind == NcclCall::kReduce || call.kind == NcclCall::kGather;
  const bool sliced = call.kind == NcclCall::kReduceScatter || call.kind == NcclCall::kAllToAll ||
                      call.kind == NcclCall::kScatter;
  const auto size_of = [&](int from, int to) {
    return (from_root && from != call.peer) || (to_root && to != call.peer) ? 0 : bytes;
  };
  Parts& parts = collectives_.emplace_back(Collective{call, Parts(rank_->size)}).parts;
  for (int peer = 0; peer < rank_->size; ++peer) {
    const std::size_t out = size_of(rank_->rank, peer);
    const char* data = static_cast<const char*>(call.send) + (sliced ? peer * out : 0);
    Add(Fabric::kCollective, peer, true, data, out, call);
    parts[peer].resize(size_of(peer, rank_->rank));
    Add(Fabric::kCollective, peer, false, parts[peer].data(), parts[peer].size(), call);
  }
}

void FusedKernel::Add(Fabric::Lane lane, int peer, bool outgoing, const void* data,
                      std::size_t bytes, const NcclCall& call) {
  Transfer& transfer = transfers_.emplace_back();
  transfer.pipe = outgoing ? &rank_->fabric.pipe(lane, rank_->rank, peer)
                           : &rank_->fabric.pipe(lane, peer, rank_->rank);
  transfer.outgoing = outgoing;
  transfer.data = static_cast<char*>(const_cast<void*>(data));
  transfer.label.bytes = bytes;
  transfer.label.call = lane == Fabric::kCollective ? call.kind : 0;
  if (peer != rank_->rank) (outgoing ? sent_ : received_) += bytes;
}

bool FusedKernel::Exchange(bool& moved) {
  std::set<std::pair<Pipe*, bool>> occupied;  // Messages keep their order within a pipe.
  for (Transfer& transfer : transfers_) {
    const std::pair end(transfer.pipe, transfer.outgoing);
    if (occupied.count(end) == 0 && !transfer.Move(moved)) occupied.insert(end);
  }
  return occupied.empty();
}

std::optional<std::int64_t> FusedKernel::Poll(CUstream stream, std::int64_t start_ns, bool& moved) {
  const Machine& machine = Machine::Get();
  if (rank_->aborted_ns) {
    return std::max(start_ns, std::min(end_ns_.value_or(INT64_MAX), *rank_->aborted_ns));
  }
  if (end_ns_) return end_ns_;

  moved |= reached_ns_.emplace(stream, start_ns).second;
  if (reached_ns_.size() < streams_ || rank_->kernels_ended < number_) return std::nullopt;
  if (!begin_ns_) {
    begin_ns_ = rank_->free_ns;
    for (const auto& [reached, ns] : reached_ns_) begin_ns_ = std::max(*begin_ns_, ns);
    for (Transfer& transfer : transfers_) transfer.label.arrival_ns = *begin_ns_;
    rank_->profiler.Begin(events, *begin_ns_);
  }
  if (!Exchange(moved)) return std::nullopt;
  if (Setting("RANKSCOPE_DOUBLE_STUCK") == std::pair<long, long>(rank_->rank, number_ + 1)) {
    return std::nullopt;
  }
  rank_->profiler.Transfer(events);

  for (const Collective& collective : collectives_) Combine(collective.call, collective.parts);
  std::int64_t last_ns = *begin_ns_;
  for (const Transfer& transfer : transfers_) {
    last_ns = std::max(last_ns, transfer.received.arrival_ns);
  }
  const Behaviour& behaviour = machine.behaviour;
  end_ns_ =
      last_ns + behaviour.nccl_latency_ns +
      std::llround(static_cast<double>(std::max(sent_, received_)) / behaviour.nccl_bytes_per_ns);
  // On the host's clock it cannot end before the bytes have really moved.
  if (!behaviour.manual_clock) end_ns_ = std::max(*end_ns_, machine.Now());
  *end_ns_ += NetworkNs(network_bytes_, std::nullopt);
  rank_->free_ns = *end_ns_;
  ++rank_->kernels_ended;
  moved = true;
  return end_ns_;
}

void FusedKernel::Passed() {
  rank_->profiler.End(events, rank_->aborted_ns.value_or(end_ns_.value_or(0)));
}

}  // namespace rankscope::doubles
