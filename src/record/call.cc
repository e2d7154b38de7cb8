#include "rankscope/call.h"

#include <exception>
#include <utility>

#include "base/clock.h"
#include "record/call_slot.h"
#include "record/publish.h"

namespace rankscope {
namespace {

using internal::CallSlot;
using internal::CommState;
using internal::I32;
using internal::I64;
using internal::OrNull;
using internal::Wait;

void SetOwnWait(void* slot, Wait wait) noexcept {
  auto* call = static_cast<CallSlot*>(slot);
  if (call != nullptr) internal::SetWait(&call, 1, wait);
}

}  // namespace

Call::Call(const Communicator& comm, CollectiveKind kind, std::optional<std::uint64_t> bytes,
           std::optional<int> peer, std::optional<int> tag, Name dtype) noexcept
    : exceptions_(std::uncaught_exceptions()) {
  if (CommState* state = CommState::Of(comm)) {
    slot_ = PostCall(*state, kind, Wait::kPosted, OrNull<I32>(peer), OrNull<I32>(tag),
                     OrNull<I64>(bytes), dtype);
  }
}

Call::Call(Call&& other) noexcept
    : slot_(std::exchange(other.slot_, nullptr)), exceptions_(std::uncaught_exceptions()) {}

Call& Call::operator=(Call&& other) noexcept {
  if (this != &other) {
    Finish();
    slot_ = std::exchange(other.slot_, nullptr);
    exceptions_ = std::uncaught_exceptions();
  }
  return *this;
}

Call::~Call() {
  if (slot_ == nullptr) return;
  CallResult result;
  if (std::uncaught_exceptions() > exceptions_) result.status = Status::kThrew;
  Finish(result);
}

void Call::Block() noexcept { SetOwnWait(slot_, Wait::kBlocked); }
void Call::BlockOnAny() noexcept { SetOwnWait(slot_, Wait::kBlockedOnAny); }
void Call::Unblock() noexcept { SetOwnWait(slot_, Wait::kPosted); }
void Call::Polled() noexcept { SetOwnWait(slot_, Wait::kPolled); }

void Call::Finish(const CallResult& result) noexcept {
  if (auto* slot = static_cast<CallSlot*>(std::exchange(slot_, nullptr))) {
    EndCall(*slot, {result.status, OrNull<I32>(result.peer), OrNull<I32>(result.tag), Name(),
                    OrNull<I64>(result.bytes), OrNull<I64>(result.end_ns),
                    OrNull<I64>(result.blocked_ns)});
  }
}

void Call::Discard() noexcept {
  if (auto* slot = static_cast<CallSlot*>(std::exchange(slot_, nullptr))) DiscardCall(*slot);
}

void AddCall(const Communicator& comm, const FinishedCall& call) noexcept {
  CommState* state = CommState::Of(comm);
  if (state == nullptr) return;
  internal::CollectiveRow row;
  if (call.status != Status::kCancelled) {
    row.seq = call.seq ? *call.seq
                       : state->Enqueue(call.kind, OrNull<I32>(call.peer), OrNull<I32>(call.tag));
    state->Finish(call.kind, row.seq);
  }
  if (!internal::Publishing()) return;
  const Context context = CurrentContext();
  OpId::TextBuffer op;
  state->Describe(context, row);
  row.op = context.op.Format(op);
  row.step = OrNull<I64>(context.step);
  row.origin = context.origin.text();
  row.kind = ToString(call.kind);
  row.peer = OrNull<I32>(call.peer);
  row.tag = OrNull<I32>(call.tag);
  row.dtype = call.dtype.text();
  row.num_ops = 1;
  row.bytes = OrNull<I64>(call.bytes);
  row.enqueue_ns = OrNull<I64>(call.enqueue_ns);
  row.start_ns = OrNull<I64>(call.start_ns);
  row.duration_ns = OrNull<I64>(call.duration_ns);
  row.blocked_ns = OrNull<I64>(call.blocked_ns);
  row.timer = call.timer.empty() ? "host" : call.timer.text();
  row.device = call.device.text();
  row.status = ToString(call.status);
  internal::Publish(row);
}

std::int64_t RowClockNs() noexcept { return internal::NowNs(); }

}  // namespace rankscope
