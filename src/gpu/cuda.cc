#include "rankscope/cuda.h"

#include <algorithm>
#include <exception>

#include "base/clock.h"
#include "gpu/graph.h"
#include "gpu/registry.h"
#include "gpu/timer.h"
#include "gpu/work.h"
#include "record/comm_state.h"
#include "record/nvtx.h"
#include "record/publish.h"

namespace rankscope::cuda {
namespace {

namespace gpu = internal::gpu;

/// This thread's open cuda::ScopedTimers that are being timed.
thread_local int open_scopes = 0;

/// Those that are being captured into a graph.
thread_local int captured_scopes = 0;

gpu::Target TargetOf(Stream stream, detail::NullStream null_stream) noexcept {
  if (stream != nullptr) return {stream};
  return {null_stream == detail::NullStream::kLegacy ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD};
}

void End(const detail::GpuTicket& ticket) noexcept {
  if (ticket.slot != nullptr) {
    const bool threw = std::uncaught_exceptions() > ticket.exceptions;
    gpu::End(*ticket.slot, threw ? Status::kThrew : ticket.status);
  }
  if (ticket.nvtx) internal::NvtxPop();
}

std::int64_t DeadlineNs(std::chrono::milliseconds timeout) noexcept {
  constexpr std::int64_t kYearMs = 365LL * 24 * 3600 * 1000;
  return internal::NowNs() +
         std::clamp<std::int64_t>(timeout.count(), 0, kYearMs) * internal::kMillisecondNs;
}

}  // namespace

ScopedTimer::ScopedTimer(Name name, Stream stream, detail::NullStream null_stream) noexcept {
  if (!detail::Recording()) return;
  ticket_.nvtx = internal::NvtxOn();
  if (ticket_.nvtx) internal::NvtxPush(name);
  if (!internal::Publishing()) return;
  ticket_.exceptions = std::uncaught_exceptions();
  gpu::StreamBinding binding(TargetOf(stream, null_stream));
  if (binding.capturing()) {
    ticket_.captured = gpu::Graph::BeginScope(binding, name, captured_scopes);
    ticket_.in_graph = true;
    ++captured_scopes;
    return;
  }
  gpu::Work work = gpu::ScopeWork(name, open_scopes);
  ticket_.slot = gpu::Begin(binding, work);
  if (ticket_.slot != nullptr) ++open_scopes;
}

ScopedTimer::~ScopedTimer() {
  if (ticket_.in_graph) {
    --captured_scopes;
    if (ticket_.captured != nullptr) gpu::Graph::EndScope(ticket_.captured);
    ticket_.slot = nullptr;
  }
  if (ticket_.slot != nullptr) --open_scopes;
  End(ticket_);
}

CollectiveTimer::CollectiveTimer(const Communicator& comm, CollectiveKind kind, std::uint64_t bytes,
                                 Stream stream, std::optional<int> peer, Name dtype,
                                 detail::NullStream null_stream) noexcept {
  internal::CommState* state = internal::CommState::Of(comm);
  if (state == nullptr) return;
  const std::int64_t seq = state->Enqueue(kind, peer);
  ticket_.nvtx = detail::Recording() && internal::NvtxOn();
  if (ticket_.nvtx) internal::NvtxPush(ToString(kind));
  if (internal::Publishing()) {
    gpu::Work work = gpu::CallWork(*state, seq, kind, bytes, peer, dtype);
    ticket_.exceptions = std::uncaught_exceptions();
    ticket_.slot = gpu::Begin(TargetOf(stream, null_stream), work);
  } else {
    state->Finish(kind, seq);
  }
}

CollectiveTimer::~CollectiveTimer() { End(ticket_); }

GraphTimers::GraphTimers(Stream stream, detail::NullStream null_stream) noexcept {
  if (internal::Publishing()) graph_ = gpu::Graph::Watch(TargetOf(stream, null_stream));
}

GraphTimers::~GraphTimers() {
  if (!gpu::Halted()) delete graph_;  // A fork may have come while its lock was held.
}

GraphTimers::Replay::Replay(const GraphTimers& timers, GraphExec exec, Stream stream,
                            detail::NullStream null_stream) noexcept
    : graph_(timers.graph_), exec_(exec) {
  if (graph_ != nullptr) graph_->Lend(exec, TargetOf(stream, null_stream));
}

GraphTimers::Replay::~Replay() {
  if (graph_ != nullptr) graph_->TakeBack(exec_, open_scopes, launched_);
}

PollingPause::PollingPause(std::chrono::milliseconds timeout) noexcept
    : quiet_(gpu::Pause(DeadlineNs(timeout))) {}

PollingPause::~PollingPause() { gpu::Resume(); }

bool ReleaseDevice(int ordinal, std::chrono::milliseconds timeout) noexcept {
  return gpu::Release(ordinal, DeadlineNs(timeout));
}

}  // namespace rankscope::cuda
