#include "gpu/timer.h"

#include "gpu/device.h"
#include "gpu/problems.h"
#include "gpu/registry.h"

namespace rankscope::internal::gpu {
namespace {

void Finish(Slot& slot, const Slot::Ending& ending) noexcept {
  slot.ending = ending;
  slot.phase.store(Slot::Phase::kEnded, std::memory_order_release);
}

void Show(Slot& slot, const Work& work) noexcept {
  slot.work = work;
  slot.device->Submit(&slot);
}

CUresult RecordStop(const Driver& driver, const Slot& slot) noexcept {
  const CUresult result = driver.CheckNotCapturing(slot.stream);
  return result == CUDA_SUCCESS ? driver.event_record(slot.stop, slot.stream) : result;
}

}  // namespace

Slot* Begin(const Target& target, Work& work) noexcept {
  StreamBinding binding(target);
  return Begin(binding, work);
}

Slot* Begin(StreamBinding& binding, Work& work) noexcept {
  Slot* slot = binding.TakeSlot();
  if (slot == nullptr) {
    DropWork(work, binding.problem());
    return nullptr;
  }
  Show(*slot, work);  // First, since a record can block behind a hang.
  const CUresult result = binding.driver().event_record(slot->start, slot->stream);
  if (result != CUDA_SUCCESS) {
    EndDropped(*slot, ExplainError(binding.driver(), result));
    return nullptr;
  }
  slot->phase.store(Slot::Phase::kStartRecorded, std::memory_order_release);
  return slot;
}

EarlyStart StartEarly(const Target& target) noexcept {
  StreamBinding binding(target);
  Slot* slot = binding.TakeSlot();
  if (slot == nullptr) return {nullptr, binding.problem()};
  const CUresult result = binding.driver().event_record(slot->start, slot->stream);
  if (result != CUDA_SUCCESS) {
    slot->device->FreeSlot(slot);
    return {nullptr, ExplainError(binding.driver(), result)};
  }
  slot->phase.store(Slot::Phase::kStartRecorded, std::memory_order_relaxed);
  return {slot};
}

Slot* Begin(const EarlyStart& start, Work& work) noexcept {
  if (start.slot != nullptr) {
    Show(*start.slot, work);
  } else {
    DropWork(work, start.reason);
  }
  return start.slot;
}

void End(Slot& slot, Status status) noexcept {
  const Device& device = *slot.device;
  Slot::Ending ending;
  if (Halted() || device.state() != Device::State::kOpen) {
    const bool faulted = device.state() == Device::State::kFailed;
    ending.status = faulted ? Status::kFailed : Status::kUnfinished;
    return Finish(slot, ending);
  }

  const Driver& driver = device.driver();
  const Device::Identity& identity = device.identity();
  std::uint64_t context_id = 0;
  CUresult result = driver.ContextId(identity.context, context_id);
  if (result == CUDA_SUCCESS && context_id != identity.context_id) {
    result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  if (result == CUDA_SUCCESS && slot.green != nullptr) {
    // Another thread may have made it current by now, so it cannot be bound again.
    CUcontext current = nullptr;
    driver.ctx_get_current(&current);
    result = current == slot.green ? RecordStop(driver, slot) : CUDA_ERROR_INVALID_HANDLE;
  } else if (result == CUDA_SUCCESS) {
    const ContextBinding binding(driver, identity.context);
    result = binding.result() == CUDA_SUCCESS ? RecordStop(driver, slot) : binding.result();
  }

  ending.timed = result == CUDA_SUCCESS;
  ending.status = status;
  if (!ending.timed) {
    const Drop reason = ExplainError(driver, result);
    if (IsSticky(result)) {
      slot.device->Fail();
      ending.status = Status::kFailed;
    } else {
      ending.drop = reason;
    }
  }
  Finish(slot, ending);
}

void EndUnlaunched(Slot& slot, bool refused) noexcept {
  Finish(slot, {Status::kFailed, /*timed=*/false, refused, std::nullopt});
}

void EndDropped(Slot& slot, Drop reason) noexcept {
  Finish(slot, {Status::kOk, /*timed=*/false, /*refused=*/false, reason});
}

void SubmitEnded(Slot& slot, const Work& work, bool launched) noexcept {
  Finish(slot, {launched ? Status::kOk : Status::kFailed, /*timed=*/launched, /*refused=*/false,
                std::nullopt});
  Show(slot, work);
}

}  // namespace rankscope::internal::gpu
