#include "gpu/nccl_calls.h"

#include <utility>

#include "gpu/open_group.h"
#include "gpu/problems.h"
#include "gpu/timer.h"
#include "gpu/work.h"
#include "record/comm_state.h"
#include "record/nvtx.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {
namespace {

thread_local int group_depth = 0;
thread_local bool group_refused = false;  // A call of the open group was, so none will be made.
thread_local OpenGroup* open_parts = nullptr;  // From the first timed call until the outermost end.

Target TargetOf(NcclState& comm, cudaStream_t stream) noexcept {
  // Only NCCL knows the GPU of a communicator that was made through us, and only once it is ready.
  if (comm.ordinal < 0 && comm.handle != nullptr) ncclCommCuDevice(comm.handle, &comm.ordinal);
  // NCCL is built for the legacy default stream, and launches on the communicator's own GPU.
  return {stream != nullptr ? stream : CU_STREAM_LEGACY, comm.ordinal};
}

/// Null if there is no room.
Part* PartOf(NcclState& comm, cudaStream_t stream) noexcept {
  if (open_parts == nullptr) open_parts = OpenGroup::Take();
  return open_parts != nullptr ? open_parts->PartOf(comm, TargetOf(comm, stream)) : nullptr;
}

Drop GroupTooLarge() noexcept {
  return Explain(Drop::kGpuGroupTooLarge,
                 "a NCCL group was dropped: it has over 128 pairs of communicator and stream, or "
                 "65536 grouped calls are unfinished");
}

Drop LaunchUnseen() noexcept {
  return Explain(Drop::kGpuLaunchUnseen,
                 "a nonblocking NCCL call was dropped: after ncclInProgress, poll "
                 "nccl::Comm::GetAsyncError instead of ncclCommGetAsyncError");
}

bool Accepted(ncclResult_t result) noexcept {
  return result == ncclSuccess || result == ncclInProgress;
}

/// Ends a slot's timing as the result of its call, or of its group's end, says.
void EndLaunch(NcclState* comm, Slot& slot, ncclResult_t result) noexcept {
  if (result == ncclSuccess) {
    gpu::End(slot, Status::kOk);
  } else if (result != ncclInProgress) {
    EndUnlaunched(slot, /*refused=*/false);
  } else if (comm == nullptr) {
    EndDropped(slot, LaunchUnseen());
  } else {
    // A thread of NCCL's launches it later, so a stop event recorded now could come first.
    slot.next_deferred = comm->launching.load();
    while (!comm->launching.compare_exchange_weak(slot.next_deferred, &slot)) {
    }
  }
}

template <typename Visitor>
void TakeLaunching(NcclState& comm, Visitor visit) noexcept {
  if (comm.launching.load(std::memory_order_relaxed) == nullptr) return;
  for (Slot* slot = comm.launching.exchange(nullptr); slot != nullptr;) {
    visit(*std::exchange(slot, slot->next_deferred));
  }
}

Slot* BeginPart(Part& part) noexcept {
  Work& work = part.calls.work();
  if (part.calls.overflowed() && !part.early) {
    DropWork(work, GroupTooLarge());
    return nullptr;
  }
  Slot* slot = part.early ? Begin(*part.early, work) : Begin(part.target, work);
  if (slot == nullptr || !part.calls.overflowed()) return slot;
  EndDropped(*slot, GroupTooLarge());
  return nullptr;
}

}  // namespace

NcclState::NcclState(ncclComm_t comm, int device, std::string_view label, Communicator numbering,
                     const std::vector<int>& members)
    : handle(comm), ordinal(device), communicator(std::move(numbering)), plugin(label, members) {}

NcclState::~NcclState() {
  DropLaunching();
  if (open_parts == nullptr) return;
  for (Part& part : *open_parts) {
    if (part.comm == this) part.comm = nullptr;
  }
}

void NcclState::EndLaunching(ncclResult_t result) noexcept {
  TakeLaunching(*this, [&](Slot& slot) { EndLaunch(this, slot, result); });
}

void NcclState::DropLaunching() noexcept {
  TakeLaunching(*this, [](Slot& slot) { EndDropped(slot, LaunchUnseen()); });
}

TimedCall::TimedCall(NcclState& comm, const NcclCall& call) noexcept
    : comm_(comm),
      call_(call),
      seq_(CommState::Of(comm.communicator)->Enqueue(call.kind, call.peer)),
      grouped_(group_depth > 0),
      publishing_(Publishing()),
      nvtx_(detail::Recording() && NvtxOn()) {
  if (nvtx_) NvtxPush(ToString(call.kind));
  if (!publishing_) return;
  if (!grouped_) {
    Work work = MakeWork();
    slot_ = Begin(TargetOf(comm, call.stream), work);
  } else if (comm.communicator.size() == 1) {
    // With one rank, NCCL queues a collective at once, even inside a group.
    Part* part = PartOf(comm, call.stream);
    if (part != nullptr && !part->early) part->early = StartEarly(part->target);
  }
}

Work TimedCall::MakeWork() const noexcept {
  return CallWork(*CommState::Of(comm_.communicator), seq_, call_.kind, call_.bytes, call_.peer,
                  call_.dtype);
}

ncclResult_t TimedCall::End(ncclResult_t result) noexcept {
  CommState& numbering = *CommState::Of(comm_.communicator);
  if (Accepted(result)) {
    comm_.DropLaunching();
    comm_.setups.Observe(ncclSuccess);  // Its end was polled for behind our back.
  }

  // A refused call has no effect, so the next one must get its number, as on the other ranks.
  const bool refused = result == ncclInvalidArgument;
  if (refused) {
    numbering.Retract(call_.kind, call_.peer);
    seq_ = kNull<I64>;
    group_refused = grouped_;
  }

  if (!publishing_) {
    numbering.Finish(call_.kind, seq_);
  } else if (grouped_) {
    Work work = MakeWork();
    if (Part* part = PartOf(comm_, call_.stream)) {
      open_parts->Add(*part, work);
    } else {
      DropWork(work, GroupTooLarge());
    }
  } else if (slot_ != nullptr && refused) {
    EndUnlaunched(*slot_, refused);
  } else if (slot_ != nullptr) {
    EndLaunch(&comm_, *slot_, result);
  }
  if (nvtx_) NvtxPop();
  return result;
}

bool InGroup() noexcept { return group_depth > 0; }

ncclResult_t StartGroup() noexcept {
  const ncclResult_t result = ncclGroupStart();
  if (result == ncclSuccess) ++group_depth;
  return result;
}

ncclResult_t EndGroup() noexcept {
  if (--group_depth > 0) return ncclGroupEnd();

  const bool nvtx = detail::Recording() && NvtxOn();
  if (nvtx) NvtxPush(ToString(CollectiveKind::kGroup));
  const bool refused = std::exchange(group_refused, false);
  if (open_parts != nullptr) {
    open_parts->Hide();
    for (Part& part : *open_parts) {
      // With one rank, the collectives are queued already.
      if (refused && !part.early) part.calls.Retract();
      part.slot = BeginPart(part);
    }
  }
  Setups::BeforeGroupEnd();
  const ncclResult_t result = ncclGroupEnd();
  Setups::AfterGroupEnd(result);
  if (open_parts != nullptr) {
    for (Part& part : *open_parts) {
      if (part.slot != nullptr) EndLaunch(part.comm, *part.slot, result);
    }
    std::exchange(open_parts, nullptr)->GiveBack();
  }
  if (nvtx) NvtxPop();
  return result;
}

}  // namespace rankscope::internal::gpu
