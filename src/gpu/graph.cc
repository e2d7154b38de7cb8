#include "gpu/graph.h"

#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "gpu/problems.h"
#include "gpu/timer.h"
#include "gpu/work.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {

/// It names its graph by numbers, since the graph may be destroyed first.
struct CapturedScope {
  CUstream stream = nullptr;
  std::uint64_t capture = 0;
  std::uint64_t serial = 0;
  std::size_t index = 0;
  CUevent placeholder = nullptr;
};

namespace {

// Never held in a driver call, nor taken in the child of a process that has a Graph.
std::mutex graphs_mutex;
Graph* graphs = nullptr;
std::uint64_t last_graph_serial = 0;

/// False unless the stream is in a capture that is still valid.
bool CaptureOf(const StreamBinding& binding, std::uint64_t& capture) noexcept {
  if (!binding.capturing() || !binding.driver().times_graphs) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const CUresult result =
      binding.driver().capture_info(binding.stream(), &status, &id, nullptr, nullptr, nullptr);
  capture = id;
  return result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/// Adds a node that records `event` at each replay. Null if it cannot.
CUgraphNode AddRecord(const StreamBinding& binding, CUevent event) noexcept {
  const Driver& driver = binding.driver();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* last = nullptr;
  std::size_t count = 0;
  CUresult result =
      driver.event_record_with_flags(event, binding.stream(), CU_EVENT_RECORD_EXTERNAL);
  if (result == CUDA_SUCCESS) {
    result = driver.capture_info(binding.stream(), &status, nullptr, nullptr, &last, &count);
  }
  const bool known = result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return known && count == 1 ? last[0] : nullptr;
}

}  // namespace

Graph* Graph::Watch(const Target& target) noexcept {
  StreamBinding binding(target);
  std::uint64_t capture = 0;
  Device* device = CaptureOf(binding, capture) ? binding.OpenDevice() : nullptr;
  CUevent placeholder = device != nullptr ? device->Placeholder() : nullptr;
  Graph* graph = placeholder != nullptr ? new (std::nothrow) Graph : nullptr;
  if (graph == nullptr) {
    Explain(Drop::kGpuCapture,
            "a cuda::GraphTimers times nothing. Make it after cudaStreamBeginCapture, on that "
            "stream, with a driver of CUDA 11.3 or later");
    return nullptr;
  }
  graph->driver_ = &binding.driver();
  graph->capture_ = capture;
  graph->context_ = device->identity().context;
  graph->context_id_ = device->identity().context_id;
  graph->placeholder_ = placeholder;
  const std::lock_guard lock(graphs_mutex);
  graph->serial_ = ++last_graph_serial;
  graph->next_ = std::exchange(graphs, graph);
  return graph;
}

Graph::~Graph() {
  const std::lock_guard lock(graphs_mutex);
  Graph** link = &graphs;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  for (const Scope& scope : scopes_) {
    if (!launched_ && scope.stop != nullptr) CountDrop(Drop::kGpuCapture, 1);
  }
}

/// Under the mutex. Of two that watch one capture, the newer.
Graph* Graph::Find(std::uint64_t capture) noexcept {
  Graph* graph = graphs;
  while (graph != nullptr && graph->capture_ != capture) graph = graph->next_;
  return graph;
}

bool Graph::Owns(const Device& device) const noexcept {
  return device.identity().context == context_ && device.identity().context_id == context_id_;
}

CapturedScope* Graph::BeginScope(StreamBinding& binding, Name name, int depth) noexcept {
  try {
    std::uint64_t capture = 0;
    const Device* device = CaptureOf(binding, capture) ? binding.OpenDevice() : nullptr;
    CUevent placeholder = nullptr;
    if (device != nullptr) {
      const std::lock_guard lock(graphs_mutex);
      const Graph* graph = Find(capture);
      if (graph != nullptr && graph->Owns(*device)) placeholder = graph->placeholder_;
    }
    if (CUgraphNode start = placeholder != nullptr ? AddRecord(binding, placeholder) : nullptr) {
      const std::lock_guard lock(graphs_mutex);
      if (Graph* graph = Find(capture)) {
        if (graph->scopes_.empty()) graph->first_stream_ = binding.stream();
        graph->branched_ |= binding.stream() != graph->first_stream_;
        graph->scopes_.push_back({name, depth, start});
        return new CapturedScope{binding.stream(), capture, graph->serial_,
                                 graph->scopes_.size() - 1, placeholder};
      }
    }
  } catch (const std::exception&) {
    // Out of memory.
  }
  CountDrop(Drop::kGpuCapture, 1);
  return nullptr;
}

void Graph::EndScope(CapturedScope* scope) noexcept {
  const std::unique_ptr<CapturedScope> ended(scope);
  const StreamBinding binding(Target{scope->stream});
  std::uint64_t capture = 0;
  const bool inside = CaptureOf(binding, capture) && capture == scope->capture;
  if (CUgraphNode stop = inside ? AddRecord(binding, scope->placeholder) : nullptr) {
    const std::lock_guard lock(graphs_mutex);
    Graph* graph = Find(capture);
    if (graph != nullptr && graph->serial_ == scope->serial) {
      graph->scopes_[scope->index].stop = stop;
      return;
    }
  }
  CountDrop(Drop::kGpuCapture, 1);
}

/// Sets both even if the first fails, and gives the first error.
CUresult Graph::SetEvents(CUgraphExec exec, const Scope& scope, CUevent start,
                          CUevent stop) const noexcept {
  const CUresult first = driver_->exec_set_event(exec, scope.start, start);
  const CUresult second = driver_->exec_set_event(exec, scope.stop, stop);
  return first != CUDA_SUCCESS ? first : second;
}

void Graph::Lend(CUgraphExec exec, const Target& target) noexcept {
  launched_ = true;
  if (scopes_.empty() || !Publishing()) return;
  StreamBinding binding(target);
  const Device* device = binding.capturing() ? nullptr : binding.OpenDevice();
  std::optional<RelaxedCapture> relaxed;
  if (device != nullptr) relaxed.emplace(*driver_);
  for (Scope& scope : scopes_) {
    if (scope.stop == nullptr) continue;
    if (scope.stuck) {
      CountDrop(Drop::kGpuError, 1);
    } else if (device != nullptr && !Owns(*device)) {
      CountDrop(Explain(Drop::kGpuCapture,
                        "a graph's scopes were dropped: it was launched in another context than "
                        "it was captured in"),
                1);
    } else {
      LendTo(exec, scope, binding);
    }
  }
  launch_ns_ = NowNs();
}

void Graph::LendTo(CUgraphExec exec, Scope& scope, StreamBinding& binding) noexcept {
  Slot* slot = binding.TakeSlot();
  if (slot == nullptr) return CountDrop(binding.problem(), 1);
  CUresult result = driver_->exec_set_event(exec, scope.start, slot->start);
  if (result == CUDA_SUCCESS) {
    result = driver_->exec_set_event(exec, scope.stop, slot->stop);
    scope.stuck = result != CUDA_SUCCESS &&
                  driver_->exec_set_event(exec, scope.start, placeholder_) != CUDA_SUCCESS;
  }
  if (result == CUDA_SUCCESS) {
    scope.lent = slot;
    lender_ = slot->device;
    return;
  }
  if (!scope.stuck) slot->device->FreeSlot(slot);
  CountDrop(ExplainError(*driver_, result), 1);
}

void Graph::TakeBack(CUgraphExec exec, int depth, bool launched) noexcept {
  Device* device = std::exchange(lender_, nullptr);
  if (device == nullptr) return;
  const ContextBinding binding(*driver_, context_);
  const RelaxedCapture relaxed(*driver_);
  bool first = true;
  for (Scope& scope : scopes_) {
    Slot* slot = std::exchange(scope.lent, nullptr);
    if (slot == nullptr) continue;
    // Otherwise a launch that is not ours would stamp events that time other work by then.
    const CUresult result = SetEvents(exec, scope, placeholder_, placeholder_);
    if (result != CUDA_SUCCESS) {
      scope.stuck = true;
      CountDrop(ExplainError(*driver_, result), 1);
      continue;
    }
    slot->beside_previous = branched_ && !std::exchange(first, false);
    Work work = ScopeWork(scope.name, depth + scope.depth);
    work.enqueue_ns = launch_ns_;  // The GPU may have begun by now.
    SubmitEnded(*slot, work, launched);
  }
}

}  // namespace rankscope::internal::gpu
