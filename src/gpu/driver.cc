#include "gpu/driver.h"

#include <dlfcn.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <new>

#include "base/clock.h"

namespace rankscope::internal::gpu {
namespace {

std::atomic<const Driver*> found_driver{nullptr};

/// Looking for a library that is not loaded searches the file system, so it is rationed.
bool MaySearch() noexcept {
  constexpr int kFreeSearches = 16;
  constexpr std::int64_t kIntervalNs = 100 * kMillisecondNs;
  static std::atomic<int> searches{0};
  static std::atomic<std::int64_t> last_ns{0};

  if (searches.load(std::memory_order_relaxed) < kFreeSearches) {
    searches.fetch_add(1, std::memory_order_relaxed);
    return true;
  }
  const std::int64_t now = NowNs();
  std::int64_t last = last_ns.load(std::memory_order_relaxed);
  return now - last > kIntervalNs && last_ns.compare_exchange_strong(last, now);
}

template <typename Function>
bool Resolve(void* library, Function*& function, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function != nullptr) return true;
  }
  return false;
}

bool ResolveAll(void* lib, Driver& d) {
  Resolve(lib, d.ctx_get_id, {"cuCtxGetId"});
  Resolve(lib, d.stream_get_id, {"cuStreamGetId"});
  Resolve(lib, d.stream_get_green_ctx, {"cuStreamGetGreenCtx"});
  Resolve(lib, d.stream_get_contexts, {"cuStreamGetCtx_v2"});
  d.times_graphs = Resolve(lib, d.capture_info, {"cuStreamGetCaptureInfo_v2"}) &&
                   Resolve(lib, d.event_record_with_flags, {"cuEventRecordWithFlags"}) &&
                   Resolve(lib, d.exec_set_event, {"cuGraphExecEventRecordNodeSetEvent"});
  return Resolve(lib, d.get_error_name, {"cuGetErrorName"}) &&
         Resolve(lib, d.device_get, {"cuDeviceGet"}) &&
         Resolve(lib, d.device_get_uuid, {"cuDeviceGetUuid_v2", "cuDeviceGetUuid"}) &&
         Resolve(lib, d.device_get_name, {"cuDeviceGetName"}) &&
         Resolve(lib, d.primary_get_state, {"cuDevicePrimaryCtxGetState"}) &&
         Resolve(lib, d.primary_retain, {"cuDevicePrimaryCtxRetain"}) &&
         Resolve(lib, d.primary_release, {"cuDevicePrimaryCtxRelease_v2"}) &&
         Resolve(lib, d.ctx_get_current, {"cuCtxGetCurrent"}) &&
         Resolve(lib, d.ctx_get_device, {"cuCtxGetDevice"}) &&
         Resolve(lib, d.ctx_push, {"cuCtxPushCurrent_v2"}) &&
         Resolve(lib, d.ctx_pop, {"cuCtxPopCurrent_v2"}) &&
         Resolve(lib, d.stream_create, {"cuStreamCreate"}) &&
         Resolve(lib, d.stream_destroy, {"cuStreamDestroy_v2"}) &&
         Resolve(lib, d.stream_get_ctx, {"cuStreamGetCtx"}) &&
         Resolve(lib, d.stream_is_capturing, {"cuStreamIsCapturing"}) &&
         Resolve(lib, d.exchange_capture_mode, {"cuThreadExchangeStreamCaptureMode"}) &&
         Resolve(lib, d.event_create, {"cuEventCreate"}) &&
         Resolve(lib, d.event_destroy, {"cuEventDestroy_v2"}) &&
         Resolve(lib, d.event_record, {"cuEventRecord"}) &&
         Resolve(lib, d.event_query, {"cuEventQuery"}) &&
         Resolve(lib, d.event_elapsed_time, {"cuEventElapsedTime_v2", "cuEventElapsedTime"});
}

}  // namespace

const Driver* FindDriver() noexcept {
  const Driver* known = found_driver.load(std::memory_order_acquire);
  if (known != nullptr || !MaySearch()) return known;

  // The handle is never closed, so the driver outlives a program's own dlclose.
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  Driver resolved{};
  const bool complete = library != nullptr && ResolveAll(library, resolved);
  dlerror();  // Leaves no error of ours for the program to find.
  if (!complete) return nullptr;

  const Driver* driver = new (std::nothrow) Driver(resolved);
  if (found_driver.compare_exchange_strong(known, driver)) return driver;
  delete driver;
  return known;
}

CUresult Driver::StreamContext(CUstream stream, CUcontext& context, bool& green) const noexcept {
  void* green_context = nullptr;
  if (stream_get_contexts != nullptr) {
    const CUresult result = stream_get_contexts(stream, &context, &green_context);
    green = green_context != nullptr;
    return result;
  }
  // CUDA 12.4 has green contexts, and no way to their primary one but to make them current.
  if (stream_get_green_ctx != nullptr &&
      stream_get_green_ctx(stream, &green_context) == CUDA_SUCCESS && green_context != nullptr) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return stream_get_ctx(stream, &context);
}

CUresult Driver::CheckNotCapturing(CUstream stream) const noexcept {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = stream_is_capturing(stream, &capture);
  if (result != CUDA_SUCCESS || capture == CU_STREAM_CAPTURE_STATUS_NONE) return result;
  return CUDA_ERROR_CAPTURED_EVENT;
}

CUresult Driver::ContextId(CUcontext context, std::uint64_t& id) const noexcept {
  unsigned long long value = 0;
  const CUresult result = ctx_get_id != nullptr ? ctx_get_id(context, &value) : CUDA_SUCCESS;
  id = value;
  return result;
}

CUresult Driver::ElapsedNs(CUevent from, CUevent to, std::int64_t& ns) const noexcept {
  float ms = 0;
  const CUresult result = event_elapsed_time(&ms, from, to);
  if (result == CUDA_SUCCESS) ns = std::llround(static_cast<double>(ms) * kMillisecondNs);
  return result;
}

CUcontext Driver::ActivePrimaryContext(int ordinal) const noexcept {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  // Retaining one that is not active would create it.
  if (device_get(&device, ordinal) != CUDA_SUCCESS ||
      primary_get_state(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      primary_retain(&context, device) != CUDA_SUCCESS) {
    return nullptr;
  }
  primary_release(device);
  return context;
}

std::string UuidOfOrdinal(int ordinal) {
  const Driver* driver = FindDriver();
  CUdevice device = 0;
  const bool found = driver != nullptr && driver->device_get(&device, ordinal) == CUDA_SUCCESS;
  return found ? driver->Uuid(device) : "";
}

std::string Driver::Uuid(CUdevice device) const {
  CUuuid uuid{};
  if (device_get_uuid(&uuid, device) != CUDA_SUCCESS) return {};
  // An instance is named like "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
  char name[256] = {};
  device_get_name(name, sizeof(name) - 1, device);
  std::string text = std::strstr(name, " MIG ") != nullptr ? "MIG" : "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return text;
}

std::string Driver::Describe(CUresult result) const {
  const char* name = nullptr;
  if (get_error_name(result, &name) != CUDA_SUCCESS || name == nullptr) name = "CUDA error";
  return std::string(name) + " (" + std::to_string(result) + ")";
}

bool IsSticky(CUresult result) noexcept {
  // Numbers, since older headers lack some of the names. The header does not call 214 and 220
  // (uncorrectable ECC and NVLink errors) sticky, but jobs that meet them report that they are.
  for (const int code :
       {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    if (static_cast<int>(result) == code) return true;
  }
  return false;
}

bool IsAbsence(CUresult result) noexcept {
  constexpr int kInsufficientDriver = 35;
  return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
         result == CUDA_ERROR_STUB_LIBRARY || static_cast<int>(result) == kInsufficientDriver ||
         result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_INVALID_CONTEXT ||
         result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace rankscope::internal::gpu
