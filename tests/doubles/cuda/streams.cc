// The driver's streams, events, graphs and kernels.

#include <algorithm>
#include <cstring>
#include <utility>

#include "doubles/cuda/api.h"

using rankscope::doubles::Behaviour;
using rankscope::doubles::Capture;
using rankscope::doubles::CheckAlive;
using rankscope::doubles::CurrentContext;
using rankscope::doubles::Locked;
using rankscope::doubles::Machine;
using rankscope::doubles::Node;
using rankscope::doubles::Op;
using rankscope::doubles::ThisThread;

struct CUgraph_st {
  std::vector<Node> nodes;
  std::vector<CUgraphNode> records;
};

struct CUgraphExec_st : CUgraph_st {};

// No code is run. A kernel is known by its name: spin(nanoseconds), or fault().
struct CUfunc_st {};
struct CUmod_st {};

namespace {

CUmod_st any_module;
CUfunc_st spin_kernel;
CUfunc_st fault_kernel;

CUresult Resolve(const Locked& machine, CUstream& stream) {
  return machine->Resolve(stream, ThisThread().current());
}

CUresult CheckEvent(const Locked& machine, CUevent event) {
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  CheckAlive(event, "an event");
  const bool needs_context = machine->behaviour.events_need_current_context;
  CUcontext current = ThisThread().current();
  const bool bound = current != nullptr && current->whole() == event->context->whole();
  return bound || !needs_context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult CheckMaybeUnsafe(const Locked& machine) {
  return machine->behaviour.every_event_call_is_unsafe ? machine->CheckUnsafeCall() : CUDA_SUCCESS;
}

bool Pending(CUevent event) { return event->stamped_use != event->uses; }

Node RecordNode(CUevent event, CUstream branch) {
  return rankscope::doubles::OnBranch(
      [event](CUstream on) { Machine::Get().QueueRecord(on, event); }, branch);
}

bool Takes(const Locked& machine, CUstream stream, CUevent event) {
  return event->context == stream->context ||
         (machine->behaviour.green_streams_take_primary_events &&
          event->context == stream->context->primary);
}

CUresult Record(const Locked& machine, CUevent event, CUstream stream, bool external) {
  RANKSCOPE_TRY(Resolve(machine, stream));
  if (event == nullptr || !Takes(machine, stream, event)) return CUDA_ERROR_INVALID_HANDLE;
  RANKSCOPE_TRY(CheckEvent(machine, event));
  RANKSCOPE_TRY(machine->CheckUsable(stream));
  if (stream->capture == nullptr) {
    if (external) return CUDA_ERROR_ILLEGAL_STATE;
    machine->QueueRecord(stream, event);
  } else if (external) {
    Capture& capture = *stream->capture;
    capture.last_record = &machine->record_nodes.emplace_back(
        CUgraphNode_st{event, capture.Branch(stream), capture.nodes.size()});
    capture.records.push_back(capture.last_record);
    capture.nodes.push_back(RecordNode(event, capture.Branch(stream)));
  } else {
    event->captured = true;
    event->capture_id = stream->capture->id;
  }
  return CUDA_SUCCESS;
}

CUresult ElapsedTime(const Locked& machine, float* ms, CUevent from, CUevent to) {
  if (from == nullptr || to == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  CheckAlive(to, "an event");
  if (from->context != to->context) return CUDA_ERROR_INVALID_HANDLE;
  RANKSCOPE_TRY(CheckEvent(machine, from));
  RANKSCOPE_TRY(CheckMaybeUnsafe(machine));
  if (from->captured || to->captured) return CUDA_ERROR_INVALID_VALUE;
  if (from->uses == 0 || to->uses == 0 || !from->timing || !to->timing) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (Pending(from) || Pending(to)) return CUDA_ERROR_NOT_READY;

  std::int64_t ns = to->stamp_ns - from->stamp_ns;
  const Behaviour::Reversed reversed = machine->behaviour.reversed_pair;
  if (ns < 0 && reversed == Behaviour::Reversed::kError) return CUDA_ERROR_INVALID_VALUE;
  if (ns < 0 && reversed == Behaviour::Reversed::kZero) ns = 0;
  *ms = static_cast<float>(static_cast<double>(ns) / 1e6);
  return CUDA_SUCCESS;
}

}  // namespace

// The header renames this one, and drivers export both spellings.
#undef cuEventElapsedTime

extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  RANKSCOPE_ENTER();
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  *stream = machine->NewStream(context, (flags & CU_STREAM_NON_BLOCKING) == 0);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  RANKSCOPE_ENTER();
  CheckAlive(stream, "a stream");
  stream->destroyed = true;  // What is queued still runs.
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  RANKSCOPE_TRY(machine->CheckUsable(stream));
  if (stream->capture != nullptr) {  // Not in the header, but reported in NVIDIA's CCCL.
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  *id = stream->id;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  RANKSCOPE_TRY(machine->CheckUnsafeCall());
  return stream->ops.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  return machine->Synchronise(machine.lock, [&] { return stream->ops.empty(); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  RANKSCOPE_ENTER();
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  RANKSCOPE_TRY(CheckMaybeUnsafe(machine));
  *event = machine->NewEvent(context, (flags & CU_EVENT_DISABLE_TIMING) == 0);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(CheckEvent(machine, event));
  RANKSCOPE_TRY(CheckMaybeUnsafe(machine));
  event->destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  RANKSCOPE_ENTER();
  return Record(machine, event, stream, false);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  RANKSCOPE_ENTER();
  return Record(machine, event, stream, (flags & CU_EVENT_RECORD_EXTERNAL) != 0);
}

CUresult cuEventQuery(CUevent event) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(CheckEvent(machine, event));
  if (event->captured) {
    for (Capture& capture : machine->captures) capture.invalidated = true;
    return CUDA_ERROR_CAPTURED_EVENT;
  }
  RANKSCOPE_TRY(machine->CheckUnsafeCall());
  return Pending(event) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(CheckEvent(machine, event));
  return machine->Synchronise(machine.lock, [&] { return !Pending(event); });
}

CUresult cuEventElapsedTime(float* ms, CUevent from, CUevent to) {
  RANKSCOPE_ENTER();
  return ElapsedTime(machine, ms, from, to);
}

CUresult cuEventElapsedTime_v2(float* ms, CUevent from, CUevent to) {
  RANKSCOPE_ENTER();
  return ElapsedTime(machine, ms, from, to);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  RANKSCOPE_ENTER();
  // Reported of the runtime's call, and assumed of this one, which is the harder case.
  if (ThisThread().current() == nullptr) machine->Activate(machine->Primary(0));
  std::swap(*mode, ThisThread().mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  if (machine->CaptureBlocking(stream) != nullptr) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (const Capture* capture = stream->capture) {
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture != nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture =
      &machine->captures.emplace_back(Capture{stream, mode, ThisThread().id, false, {}});
  stream->capture->id = ++machine->last_capture_id;
  return CUDA_SUCCESS;
}

/// Only event nodes have handles, so after any other the dependencies are given as none.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph*, const CUgraphNode** last, std::size_t* count) {
  RANKSCOPE_TRY(cuStreamIsCapturing(stream, status));
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  const Capture& capture = *stream->capture;
  if (id != nullptr) *id = capture.id;
  if (last != nullptr) *last = &capture.last_record;
  if (count != nullptr) {
    *count = !capture.records.empty() && capture.last_record->index + 1 == capture.nodes.size();
  }
  return CUDA_SUCCESS;
}

/// Only joins a capture. The stream's nodes are replayed on it, and wait for no others.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  for (Capture& capture : machine->captures) {
    if (!event->captured || event->capture_id != capture.id) continue;
    if (std::exchange(stream->capture, &capture) == nullptr) capture.joined.push_back(stream);
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  if (stream->capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  Capture* capture = std::exchange(stream->capture, nullptr);
  for (CUstream joined : capture->joined) joined->capture = nullptr;
  *graph =
      capture->invalidated ? nullptr : new CUgraph_st{std::move(capture->nodes), capture->records};
  machine->captures.remove_if([&](const Capture& other) { return &other == capture; });
  return *graph != nullptr ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long) {
  RANKSCOPE_ENTER();
  *exec = new CUgraphExec_st{*graph};
  return CUDA_SUCCESS;
}

CUresult cuGraphExecEventRecordNodeSetEvent(CUgraphExec exec, CUgraphNode node, CUevent event) {
  RANKSCOPE_ENTER();
  if (node->destroyed) rankscope::doubles::Violation("a node was used after its graph's end");
  RANKSCOPE_TRY(CheckEvent(machine, event));
  RANKSCOPE_TRY(CheckMaybeUnsafe(machine));
  const bool known = std::count(exec->records.begin(), exec->records.end(), node) > 0;
  if (!known || event->context != node->event->context) return CUDA_ERROR_INVALID_VALUE;
  exec->nodes[node->index] = RecordNode(event, node->branch);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  for (const Node& node : exec->nodes) RANKSCOPE_TRY(machine->Submit(stream, node));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  for (CUgraphNode node : graph->records) node->destroyed = true;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  delete exec;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  RANKSCOPE_ENTER();
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  *module = &any_module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  RANKSCOPE_ENTER();
  if (std::strcmp(name, "spin") != 0 && std::strcmp(name, "fault") != 0)
    return CUDA_ERROR_NOT_FOUND;
  *function = name[0] == 's' ? &spin_kernel : &fault_kernel;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** arguments, void**) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(Resolve(machine, stream));
  Op op;
  if (function == &spin_kernel) {
    std::memcpy(&op.duration_ns, arguments[0], sizeof(op.duration_ns));
  } else {
    op.effect = [] { Machine::Get().sticky = CUDA_ERROR_LAUNCH_FAILED; };
  }
  return machine->Submit(stream, [op](CUstream on) { Machine::Get().Queue(on, op); });
}

}  // extern "C"
