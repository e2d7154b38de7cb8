// A thin CUDA runtime over the driver's double: the real one cannot sit on a fake driver. It adds
// what the runtime adds: contexts made on first use, and each thread's last error.

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "doubles/cuda/api.h"

namespace {

using rankscope::doubles::Locked;
using rankscope::doubles::Machine;
using rankscope::doubles::Op;

thread_local cudaError_t last_error = cudaSuccess;

/// The two APIs' codes agree for every error that the doubles give.
cudaError_t Remember(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

CUresult SetDevice(int device) {
  RANKSCOPE_TRY(cuInit(0));
  CUcontext context = nullptr;
  RANKSCOPE_TRY(cuDevicePrimaryCtxRetain(&context, device));
  return cuCtxSetCurrent(context);
}

CUresult EnsureContext() {
  RANKSCOPE_TRY(cuInit(0));
  CUcontext context = nullptr;
  RANKSCOPE_TRY(cuCtxGetCurrent(&context));
  if (context == nullptr) return SetDevice(0);
  CUdevice device = 0;
  return cuCtxGetDevice(&device) == CUDA_SUCCESS ? CUDA_SUCCESS : SetDevice(context->device);
}

template <typename Call>
cudaError_t Run(Call call) {
  const CUresult result = EnsureContext();
  return Remember(result == CUDA_SUCCESS ? call() : result);
}

cudaError_t Queue(cudaStream_t stream, std::size_t bytes, const std::function<void()>& effect) {
  return Run([&] {
    constexpr std::size_t kBytesPerNs = 100;
    const Locked machine;
    RANKSCOPE_TRY(machine->sticky);
    RANKSCOPE_TRY(machine->Resolve(stream, rankscope::doubles::ThisThread().current()));
    Op op;
    op.duration_ns = static_cast<std::int64_t>(1000 + bytes / kBytesPerNs);
    op.effect = effect;
    return machine->Submit(stream, [op](CUstream on) { Machine::Get().Queue(on, op); });
  });
}

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  const char* name = nullptr;
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "unrecognized error code";
}

cudaError_t cudaGetDeviceCount(int* count) {
  const CUresult result = cuInit(0);
  return Remember(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

cudaError_t cudaSetDevice(int device) { return Remember(SetDevice(device)); }

cudaError_t cudaGetDevice(int* device) {
  return Run([&] { return cuCtxGetDevice(device); });
}

cudaError_t cudaDeviceSynchronize() { return Run(cuCtxSynchronize); }

cudaError_t cudaDeviceReset() {
  return Run([] {
    CUdevice device = 0;
    RANKSCOPE_TRY(cuCtxGetDevice(&device));
    return cuDevicePrimaryCtxReset(device);
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return Run([&] {
    CUdeviceptr address = 0;
    if (bytes > 0) RANKSCOPE_TRY(cuMemAlloc(&address, bytes));
    *pointer = reinterpret_cast<void*>(address);
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaFree(void* pointer) {
  return Run([&] { return pointer != nullptr ? cuMemFree(Address(pointer)) : CUDA_SUCCESS; });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) { return cudaMalloc(pointer, bytes); }
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind) {
  return Run([&] { return cuMemcpy(Address(to), Address(from), bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return last_error = cudaErrorInvalidPitchValue;
  return Queue(stream, width * height, [=] {
    for (std::size_t row = 0; row < height && width > 0; ++row) {
      std::memmove(static_cast<char*>(to) + row * to_pitch,
                   static_cast<const char*>(from) + row * from_pitch, width);
    }
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return Queue(stream, bytes, [=] {
    if (bytes > 0) std::memset(to, value, bytes);
  });
}

cudaError_t cudaMemset(void* to, int value, std::size_t bytes) {
  const cudaError_t error = cudaMemsetAsync(to, value, bytes, nullptr);
  return error == cudaSuccess ? cudaStreamSynchronize(nullptr) : error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Run([&] { return cuStreamCreate(stream, flags); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Run([&] { return cuStreamDestroy(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Run([&] { return cuStreamQuery(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Run([&] { return cuStreamSynchronize(stream); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return Run([&] { return cuEventCreate(event, CU_EVENT_DEFAULT); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Run([&] { return cuEventDestroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Run([&] { return cuEventRecord(event, stream); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Run([&] { return cuEventQuery(event); });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t from, cudaEvent_t to) {
  const cudaError_t error = Run([&] { return cuEventElapsedTime(ms, from, to); });
  if (error == cudaErrorNotReady && Locked()->behaviour.elapsed_not_ready_is_last_error) {
    last_error = error;
  }
  return error;
}

}  // extern "C"
