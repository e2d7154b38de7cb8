#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "rankscope/export.h"

namespace rankscope::internal::gpu {

/// The driver's entry points. None of them synchronises, initialises CUDA, creates a context or
/// touches the runtime's last error.
struct Driver {
  CUresult (*get_error_name)(CUresult, const char**);
  CUresult (*device_get)(CUdevice*, int);
  CUresult (*device_get_uuid)(CUuuid*, CUdevice);
  CUresult (*device_get_name)(char*, int, CUdevice);
  CUresult (*primary_get_state)(CUdevice, unsigned*, int*);
  CUresult (*primary_retain)(CUcontext*, CUdevice);
  CUresult (*primary_release)(CUdevice);
  CUresult (*ctx_get_current)(CUcontext*);
  CUresult (*ctx_get_device)(CUdevice*);
  CUresult (*ctx_push)(CUcontext);
  CUresult (*ctx_pop)(CUcontext*);
  CUresult (*stream_create)(CUstream*, unsigned);
  CUresult (*stream_destroy)(CUstream);
  CUresult (*stream_get_ctx)(CUstream, CUcontext*);
  CUresult (*stream_is_capturing)(CUstream, CUstreamCaptureStatus*);
  CUresult (*exchange_capture_mode)(CUstreamCaptureMode*);
  CUresult (*event_create)(CUevent*, unsigned);
  CUresult (*event_destroy)(CUevent);
  CUresult (*event_record)(CUevent, CUstream);
  CUresult (*event_query)(CUevent);
  CUresult (*event_elapsed_time)(float*, CUevent, CUevent);

  // Null before CUDA 12.
  CUresult (*ctx_get_id)(CUcontext, unsigned long long*);
  CUresult (*stream_get_id)(CUstream, unsigned long long*);

  // Null before CUDA 12.4 and 12.5. The second gives a green context's primary one too.
  CUresult (*stream_get_green_ctx)(CUstream, void**);
  CUresult (*stream_get_contexts)(CUstream, CUcontext*, void**);

  bool times_graphs;  ///< The next three exist, as they do from CUDA 11.3.
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                           const CUgraphNode**, std::size_t*);
  CUresult (*event_record_with_flags)(CUevent, CUstream, unsigned);
  CUresult (*exec_set_event)(CUgraphExec, CUgraphNode, CUevent);

  /// The stream's context or, if that is a green one, the primary context that it is part of.
  CUresult StreamContext(CUstream stream, CUcontext& context, bool& green) const noexcept;

  /// A plain record under capture would take no time stamp, and could break the capture.
  CUresult CheckNotCapturing(CUstream stream) const noexcept;

  /// Tells a context from an earlier one at the same address, where the driver can. Else 0.
  CUresult ContextId(CUcontext context, std::uint64_t& id) const noexcept;

  /// Both events must be complete.
  CUresult ElapsedNs(CUevent from, CUevent to, std::int64_t& ns) const noexcept;

  /// The device's primary context, or null if the program has not made it.
  CUcontext ActivePrimaryContext(int ordinal) const noexcept;

  /// As NVML spells it, "GPU-..." or "MIG-...". Empty if the driver will not say.
  std::string Uuid(CUdevice device) const;

  /// Such as "CUDA_ERROR_ILLEGAL_ADDRESS (700)".
  std::string Describe(CUresult result) const;
};

/// The driver that the program has loaded, or null if there is none yet. Never loads one.
const Driver* FindDriver() noexcept;

/// As Driver::Uuid, for the other GPU libraries.
RANKSCOPE_API std::string UuidOfOrdinal(int ordinal);

/// After this error, the context can do nothing more.
bool IsSticky(CUresult result) noexcept;

/// This error says that there is no driver, device or context to work with, or no longer.
bool IsAbsence(CUresult result) noexcept;

/// Makes a context current on this thread, and puts the thread's own back afterwards.
class ContextBinding {
 public:
  ContextBinding(const Driver& driver, CUcontext context) noexcept : driver_(driver) {
    CUcontext current = nullptr;
    result_ = driver.ctx_get_current(&current);
    if (result_ != CUDA_SUCCESS || current == context) return;
    result_ = driver.ctx_push(context);
    pushed_ = result_ == CUDA_SUCCESS;
  }
  ~ContextBinding() {
    CUcontext popped = nullptr;
    if (pushed_) driver_.ctx_pop(&popped);
  }
  ContextBinding(const ContextBinding&) = delete;
  ContextBinding& operator=(const ContextBinding&) = delete;

  CUresult result() const noexcept { return result_; }

 private:
  const Driver& driver_;
  CUresult result_;
  bool pushed_ = false;
};

/// Keeps this thread's calls from invalidating any graph capture. Bind a context first.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) noexcept
      : driver_(driver), result_(driver.exchange_capture_mode(&mode_)) {}
  ~RelaxedCapture() {
    if (result_ == CUDA_SUCCESS) driver_.exchange_capture_mode(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

  CUresult result() const noexcept { return result_; }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUresult result_;
};

}  // namespace rankscope::internal::gpu
