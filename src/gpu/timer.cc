#include "gpu/timer.h"

#include "gpu/device.h"
#include "gpu/problems.h"
#include "gpu/registry.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {
namespace {

bool IsSpecial(CUstream stream) noexcept {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult FindContext(const Driver& driver, const Target& target, CUcontext& context) noexcept {
  if (target.ordinal >= 0 && IsSpecial(target.stream)) {
    context = driver.ActivePrimaryContext(target.ordinal);
    if (context != nullptr) return CUDA_SUCCESS;
  }
  return driver.stream_get_ctx(target.stream, &context);
}

/// A record under capture would take no time stamp, and could break the capture.
CUresult CheckNotCapturing(const Driver& driver, CUstream stream) noexcept {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.stream_is_capturing(stream, &capture);
  if (result != CUDA_SUCCESS || capture == CU_STREAM_CAPTURE_STATUS_NONE) return result;
  return CUDA_ERROR_CAPTURED_EVENT;
}

std::int64_t StreamId(const Driver& driver, CUstream stream) noexcept {
  unsigned long long id = 0;
  if (driver.stream_get_id != nullptr && driver.stream_get_id(stream, &id) == CUDA_SUCCESS) {
    return static_cast<std::int64_t>(id);
  }
  // The per-thread handle is another stream on each thread.
  return stream == CU_STREAM_PER_THREAD ? -ThreadId() : reinterpret_cast<std::intptr_t>(stream);
}

void Finish(Slot& slot, const Slot::Ending& ending) noexcept {
  slot.ending = ending;
  slot.phase.store(Slot::Phase::kEnded, std::memory_order_release);
}

void Show(Slot& slot, const Work& work) noexcept {
  slot.work = work;
  slot.device->Submit(&slot);
}

/// Takes a slot and passes it to `then`, with the stream's context current. Else gives the reason.
template <typename Then>
std::optional<Drop> WithSlot(const Target& target, Then then) noexcept {
  if (Halted()) return Drop::kGpuUnavailable;
  const Driver* driver = FindDriver();
  if (driver == nullptr) {
    return Explain(Drop::kGpuUnavailable,
                   "a GPU timer was dropped: the program has not loaded the CUDA driver, "
                   "libcuda.so.1 of CUDA 11 or later");
  }

  CUcontext context = nullptr;
  CUresult result = FindContext(*driver, target, context);
  if (result != CUDA_SUCCESS) return ExplainError(*driver, result);
  const ContextBinding binding(*driver, context);
  result = binding.result();
  if (result == CUDA_SUCCESS) result = CheckNotCapturing(*driver, target.stream);
  Poller* poller = result == CUDA_SUCCESS ? PollerOf(*driver, context, result) : nullptr;
  if (result != CUDA_SUCCESS) return ExplainError(*driver, result);
  if (poller == nullptr || !poller->EnsureRunning()) {
    return Explain(Drop::kGpuUnavailable,
                   "a GPU timer was dropped: there is no thread or memory for its context, or 64 "
                   "contexts are in use. Call cuda::ReleaseDevice before destroying one");
  }

  Device& device = poller->device();
  if (device.state() != Device::State::kOpen) return Drop::kGpuError;
  Slot* slot = device.TakeSlot(result);
  if (result != CUDA_SUCCESS) return ExplainError(*driver, result);
  if (slot == nullptr) {
    return Explain(Drop::kGpuPoolExhausted,
                   "4096 timers are unfinished on one GPU, so further ones were dropped");
  }
  slot->stream = target.stream;
  slot->stream_id = StreamId(*driver, target.stream);
  then(*driver, *slot);
  return std::nullopt;
}

}  // namespace

Slot* Begin(const Target& target, Work& work) noexcept {
  Slot* begun = nullptr;
  const std::optional<Drop> reason = WithSlot(target, [&](const Driver& driver, Slot& slot) {
    Show(slot, work);  // First, since a record can block behind a hang.
    const CUresult result = driver.event_record(slot.start, slot.stream);
    if (result != CUDA_SUCCESS) return EndDropped(slot, ExplainError(driver, result));
    slot.phase.store(Slot::Phase::kStartRecorded, std::memory_order_release);
    begun = &slot;
  });
  if (reason) DropWork(work, *reason);
  return begun;
}

EarlyStart StartEarly(const Target& target) noexcept {
  EarlyStart start;
  const std::optional<Drop> reason = WithSlot(target, [&](const Driver& driver, Slot& slot) {
    const CUresult result = driver.event_record(slot.start, slot.stream);
    if (result == CUDA_SUCCESS) {
      slot.phase.store(Slot::Phase::kStartRecorded, std::memory_order_relaxed);
      start.slot = &slot;
    } else {
      slot.device->FreeSlot(&slot);
      start.reason = ExplainError(driver, result);
    }
  });
  if (reason) start.reason = *reason;
  return start;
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
  if (result == CUDA_SUCCESS) {
    const ContextBinding binding(driver, identity.context);
    result = binding.result();
    if (result == CUDA_SUCCESS) result = CheckNotCapturing(driver, slot.stream);
    if (result == CUDA_SUCCESS) result = driver.event_record(slot.stop, slot.stream);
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

}  // namespace rankscope::internal::gpu
