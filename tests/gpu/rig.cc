#include "gpu/rig.h"

#include <dlfcn.h>

#include "rankscope/snapshot.h"

namespace conformance {
namespace {

constexpr const char* kKernels = R"(
.version 6.0
.target sm_60
.address_size 64

.visible .entry spin(.param .u64 duration_ns) {
  .reg .u64 %end, %now;
  .reg .pred %early;
  ld.param.u64 %end, [duration_ns];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra again;
  ret;
}

.visible .entry fault() {
  trap;
  ret;
}
)";

}  // namespace

void* Find(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

void* Need(const char* name) {
  void* function = Find(name);
  if (function == nullptr) Skip(std::string("this driver has no ") + name);
  return function;
}

void Must(int code, const char* call) {
  if (code != 0) Fail(std::string(call) + " returned " + std::to_string(code));
}

CUcontext NewContext(int ordinal) {
  // The header's own spelling takes other arguments in each major version.
  const auto create =
      reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(Need("cuCtxCreate_v2"));
  CUdevice device = 0;
  CUcontext context = nullptr;
  MUST(CU(cuDeviceGet)(&device, ordinal));
  MUST(create(&context, 0, device));
  return context;
}

Gpu::Gpu(int ordinal, bool primary) {
  MUST(CU(cuInit)(0));
  MUST(CU(cuDeviceGet)(&device, ordinal));
  if (primary) {
    MUST(CU(cuDevicePrimaryCtxRetain)(&context, device));
  } else {
    context = NewContext(ordinal);
  }
  Bind();
  stream = NewStream();
  CUmodule module = LoadKernels();
  MUST(CU(cuModuleGetFunction)(&spin, module, "spin"));
  MUST(CU(cuModuleGetFunction)(&fault, module, "fault"));
  Spin(0);
  Sync();
}

void Gpu::Bind() const { MUST(CU(cuCtxSetCurrent)(context)); }

CUstream Gpu::NewStream() const {
  CUstream made = nullptr;
  MUST(CU(cuStreamCreate)(&made, CU_STREAM_NON_BLOCKING));
  return made;
}

CUevent Gpu::NewEvent() const {
  CUevent event = nullptr;
  MUST(CU(cuEventCreate)(&event, CU_EVENT_DEFAULT));
  return event;
}

CUevent Gpu::Recorded(CUstream on) const {
  CUevent event = NewEvent();
  MUST(CU(cuEventRecord)(event, on));
  return event;
}

CUmodule Gpu::LoadKernels() const {
  CUmodule module = nullptr;
  MUST(CU(cuModuleLoadData)(&module, kKernels));
  return module;
}

void Gpu::Spin(CUstream on, std::int64_t ns) const {
  void* arguments[] = {&ns};
  MUST(CU(cuLaunchKernel)(spin, 1, 1, 1, 1, 1, 1, 0, on, arguments, nullptr));
}

void Gpu::Fault() const {
  MUST(CU(cuLaunchKernel)(fault, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
}

void Gpu::Sync() const { MUST(CU(cuStreamSynchronize)(stream)); }

double ElapsedNs(CUevent from, CUevent to) {
  float ms = 0;
  MUST(CU(cuEventElapsedTime)(&ms, from, to));
  return static_cast<double>(ms) * kMs;
}

std::vector<double> Durations(Recording& recording, const std::string& name) {
  std::vector<double> durations;
  for (const Row& row : recording.Rows("spans")) {
    if (row.Text("name") == name && row.Text("status") == "ok") {
      durations.push_back(static_cast<double>(row.Int("duration_ns").value()));
    }
  }
  return durations;
}

std::uint64_t Dropped(const std::string& reason) {
  return rankscope::TakeSnapshot().rows.value.value().dropped_by_reason[reason];
}

}  // namespace conformance
