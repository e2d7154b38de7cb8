#pragma once

// Steers the doubles of the CUDA driver, the CUDA runtime and NCCL, which share one simulated
// machine. They follow the vendors' documentation, and were not compared with hardware.
//
// A program that does not use this header gets a free-running machine: put lib/doubles on
// LD_LIBRARY_PATH. Where CUDA's behaviour is undefined, the doubles abort with "double: ...".

#include <cuda.h>

#include <cstdint>
#include <string>

namespace rankscope::doubles {

struct Behaviour {
  int devices = 4;                     ///< RANKSCOPE_DOUBLE_DEVICES.
  CUresult init_error = CUDA_SUCCESS;  ///< RANKSCOPE_DOUBLE_INIT_ERROR: from every call.
  bool mig = false;

  /// Time passes only in Advance. Otherwise it also follows the host's clock.
  bool manual_clock = false;
  std::int64_t tick_ns = 500;
  double drift_ppm = 100;

  std::int64_t nccl_latency_ns = 10'000;
  double nccl_bytes_per_ns = 10;
  std::int64_t nccl_launch_delay_ns = 1'000'000;  ///< Of a nonblocking communicator.

  bool abort_on_call_at_exit = false;  ///< Otherwise such a call returns 4.

  // What the documentation leaves open. The code under test must be right either way.
  enum class Reversed { kNegative, kZero, kError } reversed_pair = Reversed::kNegative;
  bool context_id_changes_on_reset = true;
  bool events_need_current_context = true;
  bool every_event_call_is_unsafe = true;  ///< In another thread's capture. Query always is.
  bool elapsed_not_ready_is_last_error = true;
  /// A record waits for the context's other streams too. CUDA_DEVICE_MAX_CONNECTIONS=1 sets it.
  bool streams_share_a_queue = false;
  bool green_streams_take_primary_events = true;
};

/// Starts again with a machine on which CUDA is not initialised. Old handles become invalid.
void Reset(const Behaviour& behaviour = {});

void Advance(std::int64_t ns);

/// Queues a kernel that runs this long.
CUresult Launch(CUstream stream, std::int64_t duration_ns);

// A call's name is the driver's, without a version suffix: "cuEventQuery".

/// After `after` more good calls, `call` fails once. A sticky error then stays, for every call.
void Fail(const std::string& call, CUresult error, int after = 0);

/// Calls of this name, or of any name if it is "*", do not return until Unblock.
enum class Callers { kAll, kLibraryThreads };
void Block(const std::string& call, Callers callers = Callers::kAll);
void Unblock();
int BlockedCalls();

/// Makes synchronising fail the test. On the library's own threads it always does.
void ForbidSynchronising(bool forbid);

/// Since Reset. "*" counts all.
std::int64_t Calls(const std::string& call);
int ContextsCreated(int device);

/// Whether this thread is inside a double, whose allocations are not the library's.
bool InsideDouble();

}  // namespace rankscope::doubles
