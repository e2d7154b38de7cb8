#include "gpu/problems.h"

#include <array>
#include <atomic>
#include <exception>
#include <string>

#include "base/notices.h"

namespace rankscope::internal::gpu {
namespace {

std::array<std::atomic<bool>, kDropNames.size()> explained;
std::atomic<bool> fault_explained{false};

bool IsFirst(std::atomic<bool>& flag) noexcept {
  return !flag.load(std::memory_order_relaxed) && !flag.exchange(true);
}

std::size_t Index(Drop reason) noexcept { return static_cast<std::size_t>(reason); }

void Tell(Drop reason, std::string_view text) noexcept {
  SetNote(kDropNames[Index(reason)], text);
  Warn(text);
}

const char* Remedy(CUresult absence) noexcept {
  switch (absence) {
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_CONTEXT:
      return "Set the thread's device before timing";
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
      return "Call cuda::ReleaseDevice before resetting a device";
    default:
      return "This process has no working driver or GPU";
  }
}

}  // namespace

Drop Explain(Drop reason, const char* text) noexcept {
  if (IsFirst(explained[Index(reason)])) Tell(reason, text);
  return reason;
}

Drop ExplainError(const Driver& driver, CUresult result) noexcept {
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || result == CUDA_ERROR_CAPTURED_EVENT) {
    return Drop::kGpuCapture;
  }
  const Drop reason = IsAbsence(result) ? Drop::kGpuUnavailable : Drop::kGpuError;
  const bool first = IsFirst(explained[Index(reason)]);
  try {
    if (IsSticky(result) && IsFirst(fault_explained)) {
      Tell(reason, "the GPU has faulted with " + driver.Describe(result) +
                       ": work in flight is recorded as failed, and later timers are dropped");
    } else if (first && reason == Drop::kGpuUnavailable) {
      Tell(reason, "a GPU timer was dropped: " + driver.Describe(result) + ". " + Remedy(result));
    } else if (first && !IsSticky(result)) {
      Tell(reason, "a GPU timer was dropped: the driver returned " + driver.Describe(result));
    }
  } catch (const std::exception&) {
    // Out of memory. The drop is still counted.
  }
  return reason;
}

void ForgetProblems() noexcept {
  fault_explained.store(false);
  for (std::atomic<bool>& flag : explained) flag.store(false);
}

}  // namespace rankscope::internal::gpu
