// The driver's initialisation, devices, contexts and memory.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "doubles/cuda/api.h"

using rankscope::doubles::CurrentContext;
using rankscope::doubles::Locked;
using rankscope::doubles::ThisThread;

namespace {

CUresult CheckDevice(const Locked& machine, int device) {
  const bool known = device >= 0 && device < machine->behaviour.devices;
  return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult Push(CUcontext context) {
  auto& thread = ThisThread();
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (thread.depth == thread.contexts.size()) rankscope::doubles::Violation("contexts pile up");
  thread.contexts[thread.depth++] = nullptr;
  thread.SetCurrent(context);
  return CUDA_SUCCESS;
}

CUresult SynchroniseContext(Locked& machine) {
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  return machine->Synchronise(machine.lock, [&] { return machine->Idle(context); });
}

CUresult GetUuid(const Locked& machine, CUuuid* uuid, CUdevice device) {
  RANKSCOPE_TRY(CheckDevice(machine, device));
  for (int i = 0; i < 15; ++i) uuid->bytes[i] = static_cast<char>(0xd0 + i);
  uuid->bytes[15] = static_cast<char>(device);
  return CUDA_SUCCESS;
}

}  // namespace

// The header renames these two, and drivers export both spellings.
#undef cuDeviceGetUuid
#undef cuCtxCreate

extern "C" {

/// Lets a program tell that it is not on hardware.
int rankscopeDriverIsDouble() { return 1; }

CUresult cuInit(unsigned) {
  static auto& entry = rankscope::doubles::EntryOf(__func__);
  Locked machine;
  if (machine->behaviour.devices == 0) machine->behaviour.init_error = CUDA_ERROR_NO_DEVICE;
  [[maybe_unused]] static const int at_exit = std::atexit([] { Locked()->exiting = true; });
  if (const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS"); !machine->initialised) {
    machine->behaviour.streams_share_a_queue |= queues != nullptr && std::atoi(queues) == 1;
  }
  machine->initialised = true;
  return Enter(machine, entry, true);
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  static auto& entry = rankscope::doubles::EntryOf(__func__);
  if (Locked machine; !machine->exiting) Enter(machine, entry, true);  // It can block, not fail.
#define RANKSCOPE_NAME(code) \
  case code:                 \
    *name = #code;           \
    return CUDA_SUCCESS
  switch (error) {
    RANKSCOPE_NAME(CUDA_SUCCESS);
    RANKSCOPE_NAME(CUDA_ERROR_INVALID_VALUE);
    RANKSCOPE_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    RANKSCOPE_NAME(CUDA_ERROR_NOT_INITIALIZED);
    RANKSCOPE_NAME(CUDA_ERROR_NO_DEVICE);
    RANKSCOPE_NAME(CUDA_ERROR_INVALID_DEVICE);
    RANKSCOPE_NAME(CUDA_ERROR_INVALID_CONTEXT);
    RANKSCOPE_NAME(CUDA_ERROR_INVALID_HANDLE);
    RANKSCOPE_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    RANKSCOPE_NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    RANKSCOPE_NAME(CUDA_ERROR_LAUNCH_FAILED);
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDeviceGetCount(int* count) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  *count = machine->behaviour.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  std::snprintf(name, size, "Simulated GPU%s", machine->behaviour.mig ? " MIG 1g.10gb" : "");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute, CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  *value = 0;
  return CheckDevice(machine, device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  return GetUuid(machine, uuid, device);
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  return GetUuid(machine, uuid, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  *context = machine->Primary(device);
  machine->Activate(*context);
  ++(*context)->references;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  CUcontext context = machine->Primary(device);
  if (context->references == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->references == 0) machine->Deactivate(context);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  machine->Deactivate(machine->Primary(device));
  machine->sticky = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  *flags = 0;
  *active = machine->Primary(device)->active ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(CheckDevice(machine, device));
  *context = &machine->contexts.emplace_back();
  (*context)->device = device;
  machine->Activate(*context);
  return Push(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  machine->Deactivate(context);
  if (ThisThread().current() == context) ThisThread().SetCurrent(nullptr);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  *context = ThisThread().current();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  ThisThread().SetCurrent(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  return Push(context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  if (ThisThread().depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = ThisThread().current();
  ThisThread().SetCurrent(nullptr);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  *device = context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  RANKSCOPE_ENTER_DESPITE_FAULT();
  if (context == nullptr) RANKSCOPE_TRY(CurrentContext(context));
  if (!context->active) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  RANKSCOPE_ENTER();
  return SynchroniseContext(machine);
}

#if CUDA_VERSION >= 12050
// A green context has all of its device: resources are not modelled.

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType) {
  RANKSCOPE_ENTER();
  *resource = {};
  return CheckDevice(machine, device);
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* result, unsigned* groups,
                                     const CUdevResource* input, CUdevResource*, unsigned,
                                     unsigned) {
  *result = *input;
  *groups = 1;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource*, unsigned) {
  *description = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned) {
  CUcontext primary = nullptr;
  RANKSCOPE_TRY(cuDevicePrimaryCtxRetain(&primary, device));
  RANKSCOPE_ENTER();
  CUcontext context = &machine->contexts.emplace_back();
  context->device = device;
  context->primary = primary;
  machine->Activate(context);
  *green = reinterpret_cast<CUgreenCtx>(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned, int) {
  RANKSCOPE_ENTER();
  *stream = machine->NewStream(reinterpret_cast<CUcontext>(green), false);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(machine->Resolve(stream, ThisThread().current()));
  *context = stream->context->whole();
  *green = *context != stream->context ? reinterpret_cast<CUgreenCtx>(stream->context) : nullptr;
  return CUDA_SUCCESS;
}
#endif

// Device memory is the host's.

CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  RANKSCOPE_ENTER();
  CUcontext context = nullptr;
  RANKSCOPE_TRY(CurrentContext(context));
  RANKSCOPE_TRY(machine->CheckUnsafeCall());
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  void* memory = std::malloc(bytes);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *pointer = reinterpret_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(SynchroniseContext(machine));
  std::free(reinterpret_cast<void*>(pointer));
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  RANKSCOPE_ENTER();
  RANKSCOPE_TRY(SynchroniseContext(machine));
  std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
  return CUDA_SUCCESS;
}

}  // extern "C"
