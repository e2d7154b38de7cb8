#pragma once

// The driver, opened at run time so that the program starts and skips where there is none, and a
// GPU to try things on. Its kernels are PTX, which the driver compiles, and all of them end.

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cpp/support/recording.h"
#include "gpu/check.h"

/// A driver function, under the versioned name that the header gives it.
#define CU(name) CU_VERSIONED(name)
#define CU_VERSIONED(name)                                                                        \
  [] {                                                                                            \
    static const auto function = reinterpret_cast<decltype(&(name))>(::conformance::Need(#name)); \
    return function;                                                                              \
  }()

/// Ends the check unless the call returns 0.
#define MUST(call) ::conformance::Must(call, #call)

namespace conformance {

using Row = rankscope::MemorySink::Row;
using rankscope::test::Recording;

/// Null if there is no driver, or it lacks the function.
void* Find(const char* name);

/// Skips the check if the driver lacks the function.
void* Need(const char* name);

void Must(int code, const char* call);

/// A context that is not the primary one, made current.
CUcontext NewContext(int ordinal);

/// One GPU, made current on this thread, with a stream. Nothing is freed: the process ends soon.
struct Gpu {
  explicit Gpu(int ordinal = 0, bool primary = true);

  void Bind() const;
  CUstream NewStream() const;
  CUevent NewEvent() const;
  CUevent Recorded(CUstream on) const;
  CUmodule LoadKernels() const;

  void Spin(CUstream on, std::int64_t ns) const;
  void Spin(std::int64_t ns) const { Spin(stream, ns); }
  void Fault() const;
  void Sync() const;

  CUdevice device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUfunction spin = nullptr;
  CUfunction fault = nullptr;
};

double ElapsedNs(CUevent from, CUevent to);

/// Of the spans with this name and the status `ok`.
std::vector<double> Durations(Recording& recording, const std::string& name);

std::uint64_t Dropped(const std::string& reason);

}  // namespace conformance
