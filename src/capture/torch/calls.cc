// Ends PyTorch's Gloo calls on the thread that completes them, with no need of Python's GIL.
// python/src/rankscope/record/torch/native.py and repeats.cc are its callers.
//
// Each piece of Gloo's work makes a RecordFunction on the calling thread, which keeps the observers
// that this thread has at that moment, and runs them when the work completes. So a thread has an
// observer just while it issues a call. An observer is a bare function pointer, so each slot has a
// function of its own.

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <utility>

#include "capture/torch/symbols.h"
#include "rankscope/c.h"

namespace {

using EndFunction = void (*)(const void* record_function, void* context);

/// The layout of at::RecordFunctionCallback. native.py compares it with PyTorch's own header.
struct Observer {
  void* start = nullptr;
  EndFunction end = nullptr;
  double sampling_probability = 1.0;
  std::array<bool, 10> scopes{};
  std::array<bool, 3> needs{};
};
constexpr std::size_t kUserScope = 7;

struct Torch {
  std::uint64_t (*add_observer)(Observer) = nullptr;
  void (*remove_observer)(std::uint64_t) = nullptr;
  bool (*observers_enabled)() = nullptr;
  void (*enable_observers)(bool) = nullptr;
} torch;

/// Names a call for as long as it is open, and nothing afterwards. 0 is no call.
using Ticket = std::uint64_t;
constexpr std::size_t kSlots = 2048;
constexpr int kStillIssuing = 1 << 30;

struct Slot {
  std::mutex mutex;
  Ticket ticket = 0;
  rankscope_call* call = nullptr;
  int pieces_left = 0;
  std::int32_t wait = RANKSCOPE_POSTED;
  std::int32_t status = RANKSCOPE_OK;
  std::int64_t end_ns = RANKSCOPE_NONE;
  bool ends_in_wait = false;  // Gloo completes a send or receive only when it is waited for.

  void End(std::int32_t peer = RANKSCOPE_NONE) {
    rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
    result.status = status;
    result.peer = peer;
    result.end_ns = end_ns;
    rankscope_call_end(std::exchange(call, nullptr), &result);
    ticket = 0;
  }
};
std::array<Slot, kSlots> slots;
std::atomic<Ticket> last_ticket{0};

struct Issuing {
  Ticket ticket = 0;
  std::uint64_t observer = 0;
  bool observers_were_enabled = true;
};
thread_local Issuing issuing;

template <typename Action>
void WithOpenCall(Ticket ticket, Action action) {
  Slot& slot = slots[ticket % kSlots];
  const std::lock_guard lock(slot.mutex);
  if (ticket != 0 && slot.ticket == ticket) action(slot);
}

[[gnu::noinline]] void PieceEnded(std::size_t index) {
  Slot& slot = slots[index];
  const std::lock_guard lock(slot.mutex);
  if (slot.ticket == 0) return;
  if (slot.ends_in_wait) {
    if (slot.wait == RANKSCOPE_BLOCKED) return;  // The waiter ends it, and knows how it went.
    if (slot.wait == RANKSCOPE_POSTED) slot.status = RANKSCOPE_UNFINISHED;  // It was thrown away.
  } else if (std::current_exception()) {
    slot.status = RANKSCOPE_FAILED;  // Gloo completes failed work inside the `catch`.
  }
  slot.end_ns = rankscope_now_ns();
  if (--slot.pieces_left == 0) slot.End();
}

template <std::size_t kIndex>
void EndOfSlot(const void*, void*) {
  PieceEnded(kIndex);
}

template <std::size_t... kIndex>
constexpr std::array<EndFunction, kSlots> EndFunctions(std::index_sequence<kIndex...>) {
  return {&EndOfSlot<kIndex>...};
}
constexpr auto kEndFunctions = EndFunctions(std::make_index_sequence<kSlots>());

/// Slots are taken in turn, so one that is free stays so for as long as it can.
Ticket TakeSlot(rankscope_call* call, const rankscope_call_start& start) {
  for (std::size_t tries = 0; tries < kSlots; ++tries) {
    const Ticket ticket = ++last_ticket;
    Slot& slot = slots[ticket % kSlots];
    const std::lock_guard lock(slot.mutex);
    if (slot.ticket != 0) continue;
    slot.ticket = ticket;
    slot.call = call;
    slot.pieces_left = kStillIssuing;
    slot.wait = start.wait;
    slot.status = RANKSCOPE_OK;
    slot.end_ns = RANKSCOPE_NONE;
    slot.ends_in_wait = start.kind == RANKSCOPE_SEND || start.kind == RANKSCOPE_RECV;
    return ticket;
  }
  return 0;
}

Ticket StopIssuing() {
  const Issuing was = std::exchange(issuing, {});
  if (was.ticket != 0) torch.remove_observer(was.observer);
  if (!was.observers_were_enabled) torch.enable_observers(false);
  return was.ticket;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Comes first. False if `library`, the handle of libtorch_cpu.so, lacks a function.
bool rankscope_torch_bind(void* library) {
  return FindSymbol(library, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE",
                    torch.add_observer) &&
         FindSymbol(library, "_ZN2at14removeCallbackEm", torch.remove_observer) &&
         FindSymbol(library, "_ZN2at23isRecordFunctionEnabledEv", torch.observers_enabled) &&
         FindSymbol(library, "_ZN2at20enableRecordFunctionEb", torch.enable_observers);
}

/// Forgets the call that this thread began and PyTorch then refused, if there is one.
void rankscope_torch_refused() {
  WithOpenCall(StopIssuing(), [](Slot& slot) {
    rankscope_call_discard(std::exchange(slot.call, nullptr));
    slot.ticket = 0;
  });
}

/// Just before PyTorch issues a call.
Ticket rankscope_torch_begin(rankscope_comm* comm, const rankscope_call_start* start) {
  if (issuing.ticket != 0) rankscope_torch_refused();
  rankscope_call* call = rankscope_call_begin(comm, start);
  const Ticket ticket = TakeSlot(call, *start);
  if (ticket == 0) {
    rankscope_note("torch ends", "over 2,048 calls were open at once; the rest say `unfinished`");
    rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
    result.status = RANKSCOPE_UNFINISHED;
    rankscope_call_end(call, &result);
    return 0;
  }
  Observer observer;
  observer.end = kEndFunctions[ticket % kSlots];
  observer.scopes[kUserScope] = true;
  const bool enabled = torch.observers_enabled();
  if (!enabled) torch.enable_observers(true);
  issuing = {ticket, torch.add_observer(observer), enabled};
  return ticket;
}

/// Just after, on the same thread. The call ends when that many pieces of work have completed.
/// True if they have already.
bool rankscope_torch_issued(int pieces) {
  bool ended = false;
  WithOpenCall(StopIssuing(), [&](Slot& slot) {
    slot.pieces_left -= kStillIssuing - pieces;
    ended = slot.pieces_left <= 0;
    if (ended) slot.End();
  });
  return ended;
}

/// Says how this thread stands to the call.
void rankscope_torch_wait(Ticket ticket, std::int32_t wait) {
  WithOpenCall(ticket, [&](Slot& slot) {
    if (std::exchange(slot.wait, wait) == wait) return;
    rankscope_calls_wait(&slot.call, 1, wait);
  });
}

bool rankscope_torch_is_open(Ticket ticket) {
  bool open = false;
  WithOpenCall(ticket, [&](Slot&) { open = true; });
  return open;
}

/// Ends the call. False if it had ended.
bool rankscope_torch_end(Ticket ticket, std::int32_t status, std::int32_t peer) {
  bool was_open = false;
  WithOpenCall(ticket, [&](Slot& slot) {
    slot.status = status;
    slot.end_ns = RANKSCOPE_NONE;
    slot.End(peer);
    was_open = true;
  });
  return was_open;
}

}  // extern "C"
#pragma GCC visibility pop
