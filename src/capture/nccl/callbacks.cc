// What runs on NCCL's threads. A handle is a number and never a pointer, so a stale one is
// harmless.

#include "capture/nccl/callbacks.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace rankscope::nccl_plugin {
namespace {

/// What NCCL holds for a communicator or an event: 4 bits of tag, 12 of seat and 48 of value.
class Handle {
 public:
  enum Tag : std::uint8_t {
    kNone,
    kContext,  ///< The value is the seat's life.
    kGroupApi,
    kGroup,
    kIssued,  ///< From here on, a ticket.
    kCaptured,
    kCall,
    kChannel,
    kNetwork,
    kSampled,  ///< From here on, a peer and a lane.
    kStep,
  };

  Handle() = default;
  explicit Handle(const void* given) : bits_(reinterpret_cast<std::uintptr_t>(given)) {}
  Handle(Tag tag, std::uint32_t seat, std::uint64_t value)
      : bits_(std::uint64_t{tag} << 60 | std::uint64_t{seat} << 48 | (value & kValues)) {}

  Tag tag() const { return static_cast<Tag>(bits_ >> 60); }
  std::uint32_t seat() const { return (bits_ >> 48) % kSeats; }
  std::uint64_t value() const { return bits_ & kValues; }
  void* pointer() const { return reinterpret_cast<void*>(bits_); }

 private:
  static constexpr std::uint64_t kValues = (std::uint64_t{1} << 48) - 1;
  std::uint64_t bits_ = 0;
};

struct ThisThread {
  std::int32_t id;
  std::uint32_t announced;
  bool group_open;       ///< Between the program's ncclGroupStart and ncclGroupEnd.
  Ticket group;          ///< The first call since.
  int unlaunched;        ///< Calls that it has issued, less those that it has launched.
  bool launching;        ///< Inside the events of one kernel.
  bool launched;         ///< A call of that kernel.
  void* clock_read_for;  ///< The context, and the GPU's time, at its last reading of the clock.
  std::uint64_t clock_read_gpu_ns;
};
// As in the library: an access is one instruction and never allocates. Keep it small.
#ifdef __GLIBC__
__attribute__((tls_model("initial-exec")))
#endif
thread_local ThisThread this_thread;

std::int32_t IdOf(ThisThread& thread) {
  if (thread.id == 0) thread.id = static_cast<std::int32_t>(syscall(SYS_gettid));
  return thread.id;
}

void Copy(const char* text, Word& word) {
  std::size_t size = 0;
  for (; text != nullptr && size + 1 < word.size() && text[size] != '\0'; ++size) {
    word[size] = text[size];
  }
  word[size] = '\0';
}

std::uint8_t KindOf(const char* function) {
  static constexpr std::pair<const char*, std::uint8_t> kKinds[] = {
      {"AllReduce", RANKSCOPE_ALL_REDUCE},
      {"Send", RANKSCOPE_SEND},
      {"Recv", RANKSCOPE_RECV},
      {"AllGather", RANKSCOPE_ALL_GATHER},
      {"ReduceScatter", RANKSCOPE_REDUCE_SCATTER},
      {"Broadcast", RANKSCOPE_BROADCAST},
      {"Reduce", RANKSCOPE_REDUCE},
      {"AlltoAll", RANKSCOPE_ALL_TO_ALL},
      {"Gather", RANKSCOPE_GATHER},
      {"Scatter", RANKSCOPE_SCATTER},
  };
  for (const auto& [name, kind] : kKinds) {
    if (function != nullptr && *function == *name && std::strcmp(function, name) == 0) return kind;
  }
  return RANKSCOPE_GROUP;  // Such as the broadcasts that NCCL fuses into one call.
}

rankscope_context CurrentContext() {
  rankscope_context context;
  context.size = sizeof(context);
  rankscope_context_get(&context);
  if (const std::int64_t* step = followed_step.load(std::memory_order_acquire)) {
    if (const std::int64_t value = __atomic_load_n(step, __ATOMIC_RELAXED); value >= 0) {
      context.step = value;
    }
  }
  return context;
}

void TellNames(Tracker& tracker, std::uint32_t seat, ThisThread& thread) {
  if (thread.announced == 0) return;
  tracker.queue.Push(What::kNamed, seat,
                     [&](Event& event) { event.number = std::exchange(thread.announced, 0); });
}

template <typename Api>
Handle OnIssue(Tracker& tracker, std::uint32_t seat, const Api& api, int root) {
  ThisThread& thread = this_thread;
  TellNames(tracker, seat, thread);
  const rankscope_context context = CurrentContext();
  const std::int64_t now_ns = rankscope_now_ns();
  const Ticket ticket = tracker.queue.Push(What::kIssued, seat, [&](Event& event) {
    event.kind = KindOf(api.func);
    event.captured = api.graph_captured;
    event.grouped = thread.group_open;
    event.recorded = rankscope_recording() != 0;
    Issued& issued = event.issued;
    issued.time_ns = now_ns;
    issued.count = api.count;
    issued.stream = reinterpret_cast<std::intptr_t>(api.stream);
    issued.peer = root;
    issued.thread = IdOf(thread);
    issued.group = thread.group;
    issued.step = context.step;
    issued.rank = context.rank;
    issued.origin = context.origin;
    std::memcpy(issued.op, context.op, sizeof(issued.op));
    Copy(api.datatype, issued.datatype);
  });
  if (thread.group == 0) thread.group = ticket;
  if (!api.graph_captured) ++thread.unlaunched;
  return {api.graph_captured ? Handle::kCaptured : Handle::kIssued, seat, ticket};
}

/// Exactly one of `coll` and `p2p` is given.
Handle OnLaunch(Tracker& tracker, std::uint32_t seat, Handle parent, const profiler::Coll* coll,
                const profiler::P2p* p2p, bool p2p_channels_known) {
  ThisThread& thread = this_thread;
  TellNames(tracker, seat, thread);
  const std::uint8_t kind = KindOf(coll != nullptr ? coll->func : p2p->func);
  const bool replay = parent.tag() == Handle::kCaptured;
  const bool eager = parent.tag() == Handle::kIssued && parent.value() != 0;
  if (eager && thread.unlaunched > 0) --thread.unlaunched;

  std::atomic<std::int64_t>* last = &tracker.seats[seat].collectives;
  if (p2p != nullptr) {
    Seat::Counters& counters = *tracker.seats[seat].messages.load(std::memory_order_acquire);
    const std::size_t at = 2 * static_cast<std::size_t>(p2p->peer) + (kind == RANKSCOPE_RECV);
    last = p2p->peer >= 0 && at < counters.size() ? &counters[at] : nullptr;
  }
  // Without kernel events NCCL reports a replay only on the ranks that use the network for it.
  const bool numbered = last != nullptr && !(replay && tracker.settings.light);
  const std::int64_t seq =
      numbered ? last->fetch_add(1, std::memory_order_relaxed) + 1 : RANKSCOPE_NONE;

  const Ticket ticket = tracker.queue.Push(What::kLaunched, seat, [&](Event& event) {
    event.kind = kind;
    event.captured = replay;
    event.grouped = thread.launching && std::exchange(thread.launched, true);
    event.recorded = rankscope_recording() != 0;
    Launched& launched = event.launched;
    launched.issued = replay || eager ? parent.value() : 0;
    launched.time_ns = eager ? 0 : rankscope_now_ns();
    launched.step = eager ? RANKSCOPE_NONE : CurrentContext().step;
    launched.seq = seq;
    launched.count = coll != nullptr ? coll->count : p2p->count;
    launched.peer = coll != nullptr ? coll->root : p2p->peer;
    launched.channels = coll != nullptr      ? coll->n_channels
                        : p2p_channels_known ? p2p->n_channels
                                             : RANKSCOPE_NONE;
    Copy(coll != nullptr ? coll->datatype : p2p->datatype, launched.datatype);
    Copy(coll != nullptr ? coll->algo : nullptr, launched.algorithm);
    Copy(coll != nullptr ? coll->proto : nullptr, launched.protocol);
  });
  if (ticket == 0) tracker.lost_calls.fetch_add(1, std::memory_order_relaxed);
  return {Handle::kCall, seat, ticket};
}

void PushStamp(Tracker& tracker, What what, Handle call, std::uint64_t gpu_ns = 0,
               std::int64_t now_ns = 0) {
  tracker.queue.Push(what, call.seat(), [&](Event& event) {
    event.stamp = {call.value(), gpu_ns, now_ns};
  });
}

/// The host's clock is read only to relate the two, and they drift by 10 ns between readings.
bool ClockIsDue(Handle context, std::uint64_t gpu_ns) {
  constexpr std::uint64_t kEveryNs = 100'000;
  ThisThread& thread = this_thread;
  if (thread.clock_read_for == context.pointer() && gpu_ns - thread.clock_read_gpu_ns < kEveryNs) {
    return false;
  }
  thread.clock_read_for = context.pointer();
  thread.clock_read_gpu_ns = gpu_ns;
  return true;
}

void PushStep(Tracker& tracker, What what, Handle step, std::uint64_t bytes) {
  if (rankscope_recording() == 0) return;
  const Step happened = {rankscope_now_ns(), bytes,
                         static_cast<std::int32_t>(step.value() / kLanes % INT32_MAX),
                         static_cast<std::uint32_t>(step.value() % kLanes)};
  tracker.queue.Push(what, step.seat(), [&](Event& event) { event.step = happened; });
}

constexpr std::uint32_t kLanesAChannel = 16;  // NCCL keeps 8 steps of a channel on their way.

Handle OnProxyOp(Tracker& tracker, Handle call, const profiler::ProxyOp& op) {
  // With PXN this process sends for another, and the context and parent are that one's.
  if (call.tag() != Handle::kCall || op.pid != tracker.pid) return {};
  // Whole calls are sampled, since their channels share the link. The hash breaks any rhythm.
  const auto one_in = static_cast<std::uint64_t>(tracker.settings.links_one_in);
  if (one_in != 0 && op.is_send != 0 && op.peer >= 0 &&
      (call.value() * 0x9e3779b97f4a7c15 >> 32) % one_in == 0) {
    const std::uint64_t lane = op.channel_id * kLanesAChannel % kLanes;
    return {Handle::kSampled, call.seat(), static_cast<std::uint64_t>(op.peer) * kLanes + lane};
  }
  if (!tracker.settings.light) return {};
  PushStamp(tracker, What::kNetworkBegan, call);
  return {Handle::kNetwork, call.seat(), call.value()};
}

/// Null for a context that is not ours, or no longer.
Tracker* TrackerOf(Handle context) {
  Tracker* tracker = current_tracker.load(std::memory_order_acquire);
  const bool live =
      tracker != nullptr && context.tag() == Handle::kContext && context.value() != 0 &&
      tracker->seats[context.seat()].life.load(std::memory_order_acquire) == context.value();
  return live ? tracker : nullptr;
}

template <int kVersion>
Handle Begin(Handle context, const profiler::Descriptor& event) {
  Tracker* tracker = TrackerOf(context);
  if (tracker == nullptr) return {};
  const std::uint32_t seat = context.seat();
  const Handle parent(event.parent_obj);
  switch (kVersion == 4 ? *reinterpret_cast<const std::uint8_t*>(&event) : event.type) {
    case profiler::kGroupApi:
      this_thread.group_open = event.group_api.group_depth > 1;
      this_thread.group = 0;
      return {Handle::kGroupApi, seat, 0};
    case profiler::kCollApi:
      return OnIssue(*tracker, seat, event.coll_api, event.coll_api.root);
    case profiler::kP2pApi:
      return OnIssue(*tracker, seat, event.p2p_api, RANKSCOPE_NONE);
    case profiler::kGroup:
      this_thread.launching = true;
      this_thread.launched = false;
      return {Handle::kGroup, seat, 0};
    case profiler::kColl:
      return OnLaunch(*tracker, seat, parent, &event.coll, nullptr, true);
    case profiler::kP2p:
      return OnLaunch(*tracker, seat, parent, nullptr, &event.p2p, kVersion > 4);
    case profiler::kKernelCh: {
      if (parent.tag() != Handle::kCall || tracker->settings.light) return {};
      const std::uint64_t gpu_ns = event.kernel_ch.p_timer;
      const std::int64_t now_ns = ClockIsDue(context, gpu_ns) ? rankscope_now_ns() : 0;
      PushStamp(*tracker, What::kChannelBegan, parent, gpu_ns, now_ns);
      return {Handle::kChannel, parent.seat(), parent.value()};
    }
    case profiler::kProxyOp:
      return OnProxyOp(*tracker, parent, event.proxy_op);
    case profiler::kProxyStep:
      if (parent.tag() != Handle::kSampled) return {};
      return {Handle::kStep, parent.seat(),
              parent.value() + static_cast<std::uint32_t>(event.proxy_step.step) % kLanesAChannel};
    default:
      return {};
  }
}

void PushThread(Tracker& tracker, What what, ThisThread& thread) {
  tracker.queue.Push(what, 0, [&](Event& event) { event.number = IdOf(thread); });
}

}  // namespace

std::atomic<Tracker*> current_tracker{nullptr};
std::atomic<const std::int64_t*> followed_step{nullptr};

void* ContextOf(const Tracker& tracker, std::uint32_t seat) noexcept {
  return Handle(Handle::kContext, seat, tracker.seats[seat].life).pointer();
}

void Announce(std::uint32_t names) noexcept { this_thread.announced = names; }

void ForgetThread() noexcept { this_thread = {}; }

template <int kVersion>
int StartEvent(void* context, void** handle, const profiler::Descriptor* event) noexcept {
  if (handle == nullptr) return kSuccess;
  *handle = event != nullptr ? Begin<kVersion>(Handle(context), *event).pointer() : nullptr;
  return kSuccess;
}

template int StartEvent<4>(void*, void**, const profiler::Descriptor*) noexcept;
template int StartEvent<5>(void*, void**, const profiler::Descriptor*) noexcept;

/// A call's stop means only that it is enqueued, and a channel's that NCCL has stopped looking.
int StopEvent(void* given) noexcept {
  Tracker* tracker = current_tracker.load(std::memory_order_acquire);
  if (tracker == nullptr) return kSuccess;
  const Handle handle(given);
  if (handle.tag() == Handle::kGroupApi) {
    ThisThread& thread = this_thread;
    thread.group_open = false;
    thread.group = 0;
    if (std::exchange(thread.unlaunched, 0) > 0) PushThread(*tracker, What::kGroupReturned, thread);
  } else if (handle.tag() == Handle::kGroup) {
    this_thread.launching = false;
  } else if (handle.tag() == Handle::kNetwork) {
    PushStamp(*tracker, What::kNetworkEnded, handle);
  } else if (handle.tag() == Handle::kStep) {
    PushStep(*tracker, What::kStepDone, handle, 0);
  }
  return kSuccess;
}

int RecordEventState(void* given, int state, const profiler::StateArgument* argument) noexcept {
  Tracker* tracker = current_tracker.load(std::memory_order_acquire);
  if (tracker == nullptr) return kSuccess;
  const Handle handle(given);
  if (handle.tag() == Handle::kGroupApi) {
    if (state == profiler::kGroupEndApiStart && this_thread.group_open) {
      PushThread(*tracker, What::kGroupEnding, this_thread);
    }
  } else if (argument == nullptr) {
    return kSuccess;
  } else if (handle.tag() == Handle::kChannel && state == profiler::kKernelChStop) {
    PushStamp(*tracker, What::kChannelEnded, handle, *argument);
  } else if (handle.tag() == Handle::kStep && state == profiler::kProxyStepSendWait) {
    PushStep(*tracker, What::kStepPosted, handle, *argument);
  }
  return kSuccess;
}

int Finalize(void* given) noexcept {
  const Handle context(given);
  if (Tracker* tracker = TrackerOf(context)) {
    Seat& seat = tracker->seats[context.seat()];
    if (seat.life.exchange(0) != 0) seat.finalized_after = tracker->queue.written();
  }
  return kSuccess;
}

}  // namespace rankscope::nccl_plugin
