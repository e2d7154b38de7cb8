#include "gpu/stream_binding.h"

#include "gpu/problems.h"
#include "gpu/registry.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {
namespace {

bool IsSpecial(CUstream stream) noexcept {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

std::int64_t StreamId(const Driver& driver, CUstream stream) noexcept {
  unsigned long long id = 0;
  if (driver.stream_get_id != nullptr && driver.stream_get_id(stream, &id) == CUDA_SUCCESS) {
    return static_cast<std::int64_t>(id);
  }
  // The per-thread handle is another stream on each thread.
  return stream == CU_STREAM_PER_THREAD ? -ThreadId() : reinterpret_cast<std::intptr_t>(stream);
}

}  // namespace

StreamBinding::StreamBinding(const Target& target) noexcept : stream_(target.stream) {
  if (Halted()) {
    problem_ = Drop::kGpuUnavailable;
    return;
  }
  driver_ = FindDriver();
  if (driver_ == nullptr) {
    problem_ = Explain(Drop::kGpuUnavailable,
                       "a GPU timer was dropped: the program has not loaded the CUDA driver, "
                       "libcuda.so.1 of CUDA 11 or later");
    return;
  }
  CUresult result = Bind(target);
  if (result == CUDA_SUCCESS) result = driver_->CheckNotCapturing(stream_);
  capturing_ = result == CUDA_ERROR_CAPTURED_EVENT;
  if (result != CUDA_SUCCESS && !capturing_) problem_ = ExplainError(*driver_, result);
}

CUresult StreamBinding::Bind(const Target& target) noexcept {
  const bool special = IsSpecial(stream_);
  if (special && target.ordinal >= 0) context_ = driver_->ActivePrimaryContext(target.ordinal);
  if (context_ == nullptr) {
    bool green = false;
    const CUresult result = driver_->StreamContext(stream_, context_, green);
    if (result != CUDA_SUCCESS) return result;
    // The green context is current already, and under any other the handle is another stream.
    if (green && special) return driver_->ctx_get_current(&green_);
  }
  return binding_.emplace(*driver_, context_).result();
}

Device* StreamBinding::OpenDevice() noexcept {
  if (device_ != nullptr || problem_) return device_;
  CUresult result = CUDA_SUCCESS;
  Poller* poller = PollerOf(*driver_, context_, result);
  if (result != CUDA_SUCCESS) {
    problem_ = ExplainError(*driver_, result);
  } else if (poller == nullptr || !poller->EnsureRunning()) {
    problem_ = Explain(Drop::kGpuUnavailable,
                       "a GPU timer was dropped: there is no thread or memory for its context, or "
                       "64 contexts are in use. Call cuda::ReleaseDevice before destroying one");
  } else if (poller->device().state() != Device::State::kOpen) {
    problem_ = Drop::kGpuError;
  } else {
    device_ = &poller->device();
  }
  return device_;
}

Slot* StreamBinding::TakeSlot() noexcept {
  if (capturing_) problem_ = Drop::kGpuCapture;
  if (problem_ || OpenDevice() == nullptr) return nullptr;
  CUresult result = CUDA_SUCCESS;
  Slot* slot = device_->TakeSlot(result);
  if (slot == nullptr) {
    problem_ = result != CUDA_SUCCESS
                   ? ExplainError(*driver_, result)
                   : Explain(Drop::kGpuPoolExhausted,
                             "4096 timers are unfinished on one GPU, so further ones were dropped");
    return nullptr;
  }
  if (!stream_id_) stream_id_ = StreamId(*driver_, stream_);
  slot->stream = stream_;
  slot->stream_id = *stream_id_;
  slot->green = green_;
  return slot;
}

}  // namespace rankscope::internal::gpu
