#include "doubles/cuda/machine.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

namespace rankscope::doubles {
namespace {

int FromEnv(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

bool OnLibraryThread() {
  char name[16] = {};
  prctl(PR_GET_NAME, name);
  return std::strcmp(name, "rankscope-gpu") == 0;
}

bool IsSticky(CUresult error) {
  const int code = error;
  return code == 214 || code == 220 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719);
}

}  // namespace

void Violation(const std::string& what) {
  std::fprintf(stderr, "double: %s\n", what.c_str());
  std::abort();
}

ThreadState& ThisThread() {
  static std::atomic<int> last_id{0};
  thread_local ThreadState state;
  if (state.id == 0) state.id = ++last_id;
  return state;
}

void ThreadState::SetCurrent(CUcontext context) {
  if (CUcontext old = current(); old != nullptr) old->holder = 0;
  if (context != nullptr && context->primary != nullptr) {
    if (context->holder != 0 || OnLibraryThread()) Violation("two threads share a green context");
    context->holder = id;
  }
  if (context == nullptr) {
    depth -= depth > 0 ? 1 : 0;
  } else {
    depth = std::max<std::size_t>(depth, 1);
    contexts[depth - 1] = context;
  }
}

Machine::Machine() {
  behaviour.devices = std::min(FromEnv("RANKSCOPE_DOUBLE_DEVICES", 4), kMostDevices);
  behaviour.init_error = static_cast<CUresult>(FromEnv("RANKSCOPE_DOUBLE_INIT_ERROR", 0));
  for (int i = 0; i < kMostDevices; ++i) primaries[i].device = i;
  pthread_atfork([] { Get().mutex.lock(); }, [] { Get().mutex.unlock(); },
                 [] {
                   Get().forked = Get().initialised;
                   Get().mutex.unlock();
                 });
}

Machine& Machine::Get() {
  static auto* machine = new Machine;
  return *machine;
}

std::int64_t Machine::Now() const {
  if (behaviour.manual_clock) return advanced_ns;
  // The same in every process of the host.
  return advanced_ns + std::chrono::steady_clock::now().time_since_epoch().count();
}

void Machine::Pump() {
  if (busy.empty() && actions.empty()) return;
  const std::int64_t now_ns = Now();
  while (!actions.empty() && actions.begin()->first <= now_ns) {
    actions.extract(actions.begin()).mapped()();
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (CUstream stream : busy) {
      while (!stream->ops.empty() && RunFront(stream, now_ns, moved)) moved = true;
    }
  }
  const auto done = [](CUstream stream) { return stream->ops.empty(); };
  busy.erase(std::remove_if(busy.begin(), busy.end(), done), busy.end());
}

bool Machine::RunFront(CUstream stream, std::int64_t now_ns, bool& moved) {
  Op& op = stream->ops.front();
  std::int64_t start_ns = std::max(stream->free_ns, op.queued_ns);
  if (op.event != nullptr && behaviour.streams_share_a_queue) {
    for (CUstream other : busy) {
      if (other->context != stream->context || other == stream) continue;
      if (!other->ops.empty() && other->ops.front().queued_ns < op.queued_ns) return false;
      start_ns = std::max(start_ns, other->free_ns);
    }
  }
  const std::optional<std::int64_t> end_ns =
      op.kernel ? op.kernel->Poll(stream, start_ns, moved) : start_ns + op.duration_ns;
  if (!end_ns || *end_ns > now_ns) return false;

  if (op.effect) op.effect();
  if (op.event != nullptr && op.event->uses == op.event_use) {
    // Each GPU's clock has an origin of its own, runs a little fast, and moves in ticks.
    const std::int64_t gpu_ns =
        *end_ns + std::llround(static_cast<double>(*end_ns) * behaviour.drift_ppm / 1e6) +
        (stream->context->device + 1) * 7'000'000'000'000;
    op.event->stamp_ns = gpu_ns - gpu_ns % behaviour.tick_ns;
    op.event->stamped_use = op.event_use;
  }
  stream->free_ns = *end_ns;
  stream->ops.pop_front();
  return true;
}

void Machine::After(std::int64_t delay_ns, std::function<void()> action) {
  actions.emplace(Now() + delay_ns, std::move(action));
}

void Machine::Activate(CUcontext context) {
  if (context->active) return;
  context->active = true;
  ++contexts_created[context->device];
  if (context->id == 0 || behaviour.context_id_changes_on_reset) context->id = ++last_id_;
  context->legacy = NewStream(context, true);
}

void Machine::Deactivate(CUcontext context) {
  context->active = false;
  ++context->life;
  context->per_thread.clear();
  for (CUstream stream : busy) {
    if (stream->context == context) stream->ops.clear();
  }
  const auto done = [](CUstream stream) { return stream->ops.empty(); };
  busy.erase(std::remove_if(busy.begin(), busy.end(), done), busy.end());
  captures.remove_if([&](const Capture& capture) { return capture.stream->context == context; });
}

CUstream Machine::NewStream(CUcontext context, bool blocking) {
  CUstream_st& stream = streams_.emplace_back();
  stream.context = context;
  stream.life = context->life;
  stream.id = ++last_id_;
  stream.blocking = blocking;
  return &stream;
}

CUevent Machine::NewEvent(CUcontext context, bool timing) {
  CUevent_st& event = events_.emplace_back();
  event.context = context;
  event.life = context->life;
  event.timing = timing;
  return &event;
}

CUresult Machine::Resolve(CUstream& stream, CUcontext context) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    CheckAlive(stream, "a stream");
    return CUDA_SUCCESS;
  }
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (!context->active) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if (stream == CU_STREAM_PER_THREAD) {
    CUstream& own = context->per_thread[ThisThread().id];
    if (own == nullptr) own = NewStream(context, true);
    stream = own;
  } else {
    stream = context->legacy;
  }
  return CUDA_SUCCESS;
}

Capture* Machine::CaptureBlocking(CUstream stream) {
  if (stream != stream->context->legacy) return nullptr;
  for (Capture& capture : captures) {
    if (capture.stream->context == stream->context && capture.stream->blocking) return &capture;
  }
  return nullptr;
}

CUresult Machine::CheckUsable(CUstream stream) {
  if (Capture* capture = CaptureBlocking(stream)) {
    capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  const bool invalidated = stream->capture != nullptr && stream->capture->invalidated;
  return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult Machine::CheckUnsafeCall() {
  const ThreadState& thread = ThisThread();
  CUresult result = CUDA_SUCCESS;
  for (Capture& capture : captures) {
    const bool banned = capture.thread == thread.id
                            ? thread.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                  capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
                            : thread.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                  capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!banned) continue;
    capture.invalidated = true;
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

CUresult Machine::Submit(CUstream stream, const Node& node) {
  const CUresult result = CheckUsable(stream);
  if (result != CUDA_SUCCESS) return result;
  if (stream->capture != nullptr) {
    stream->capture->nodes.push_back(OnBranch(node, stream->capture->Branch(stream)));
  } else {
    node(stream);
  }
  return CUDA_SUCCESS;
}

void Machine::Queue(CUstream stream, Op op) {
  op.queued_ns = Now();
  if (std::find(busy.begin(), busy.end(), stream) == busy.end()) busy.push_back(stream);
  stream->ops.push_back(std::move(op));
}

void Machine::QueueRecord(CUstream stream, CUevent event) {
  CheckAlive(event, "an event");
  event->captured = false;
  Op op;
  op.event = event;
  op.event_use = ++event->uses;
  Queue(stream, std::move(op));
}

bool Machine::Idle(CUcontext context) const {
  return std::none_of(busy.begin(), busy.end(),
                      [&](CUstream stream) { return stream->context == context; });
}

CUresult Machine::Synchronise(std::unique_lock<std::mutex>& lock,
                              const std::function<bool()>& done) {
  if (synchronising_forbidden || OnLibraryThread()) Violation("a thread synchronised with the GPU");
  const CUresult result = CheckUnsafeCall();
  if (result != CUDA_SUCCESS) return result;
  for (Pump(); !done() && sticky == CUDA_SUCCESS; Pump()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    lock.lock();
  }
  return sticky;
}

Locked::Locked() : machine((++ThisThread().inside, Machine::Get())), lock(machine.mutex) {}

Locked::~Locked() { --ThisThread().inside; }

Entry& EntryOf(const char* function) {
  const Locked machine;
  const std::string name = function;
  return machine->entries[name.substr(0, name.find('_'))];
}

CUresult Enter(Locked& machine, Entry& entry, bool despite_fault) {
  ++entry.calls;
  ++machine->any.calls;
  const auto blocked = [&] {
    const std::optional<Callers> callers = entry.blocked ? entry.blocked : machine->any.blocked;
    return callers && (*callers == Callers::kAll || OnLibraryThread());
  };
  if (blocked()) {
    ++machine->blocked_calls;
    machine->unblocked.wait(machine.lock, [&] { return !blocked(); });
    --machine->blocked_calls;
  }

  if (machine->exiting) {
    if (machine->behaviour.abort_on_call_at_exit) Violation("CUDA was called during exit");
    return CUDA_ERROR_DEINITIALIZED;
  }
  if (machine->behaviour.init_error != CUDA_SUCCESS) return machine->behaviour.init_error;
  if (!machine->initialised || machine->forked) return CUDA_ERROR_NOT_INITIALIZED;
  machine->Pump();
  if (entry.error != CUDA_SUCCESS && entry.error_after-- == 0) {
    if (IsSticky(entry.error)) machine->sticky = entry.error;
    return std::exchange(entry.error, CUDA_SUCCESS);
  }
  return despite_fault ? CUDA_SUCCESS : machine->sticky;
}

}  // namespace rankscope::doubles
