#pragma once

// Times work on CUDA streams with pooled events. Link rankscope::cuda. It needs no CUDA header and
// no CUDA runtime: it uses the driver that the program has loaded, and never initialises it.

#include <chrono>
#include <cstdint>
#include <optional>

#include "rankscope/collective.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"
#include "rankscope/status.h"

struct CUstream_st;

namespace rankscope {

namespace internal::gpu {
struct Slot;
}

namespace detail {

/// The driver's handle for what stream 0 means. The caller's compiler flags decide that, so it
/// travels as a default argument, which is evaluated in the caller's translation unit.
enum class NullStream : std::uint8_t { kLegacy = 1, kPerThread = 2 };

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr NullStream kNullStream = NullStream::kPerThread;
#else
constexpr NullStream kNullStream = NullStream::kLegacy;
#endif

struct GpuTicket {
  internal::gpu::Slot* slot = nullptr;  ///< Null when nothing is being timed.
  int exceptions = 0;
  Status status = Status::kOk;
  bool nvtx = false;
};

}  // namespace detail

namespace cuda {

/// A `cudaStream_t` or a `CUstream`, which are one type.
using Stream = CUstream_st*;

/// Times what is queued on `stream` from its construction to its destruction, as one row of
/// spans.csv. The row appears once the GPU gets there; the stream must outlive only the timer.
///
/// Never synchronises or throws. While the stream is capturing a graph it records nothing and
/// counts a drop: time the graph's launch instead.
class RANKSCOPE_API ScopedTimer : detail::StackOnly {
 public:
  ScopedTimer(Name name, Stream stream,
              detail::NullStream null_stream = detail::kNullStream) noexcept;
  ~ScopedTimer();

  /// Gives the row the status `failed`.
  void Fail() noexcept { ticket_.status = Status::kFailed; }

 private:
  detail::GpuTicket ticket_;
};

/// Times a collective, send, receive or copy that existing code queues on `stream`, as one row of
/// collectives.csv. The other arguments are those of rankscope::CollectiveTimer.
///
/// Put it around a whole NCCL group, never inside one: NCCL queues nothing until the group ends.
class RANKSCOPE_API CollectiveTimer : detail::StackOnly {
 public:
  CollectiveTimer(const Communicator& comm, CollectiveKind kind, std::uint64_t bytes, Stream stream,
                  std::optional<int> peer = std::nullopt, Name dtype = {},
                  detail::NullStream null_stream = detail::kNullStream) noexcept;
  ~CollectiveTimer();

  /// Gives the row the status `failed`.
  void Fail() noexcept { ticket_.status = Status::kFailed; }

 private:
  detail::GpuTicket ticket_;
};

/// While one exists, the library's own threads make no driver call. Timers go on recording, and
/// their rows follow afterwards. Heartbeats say so, so that a pause is not taken for a hang.
class RANKSCOPE_API PollingPause {
 public:
  /// Waits up to `timeout` for a driver call that is in progress.
  explicit PollingPause(std::chrono::milliseconds timeout = std::chrono::seconds(1)) noexcept;
  ~PollingPause();
  PollingPause(const PollingPause&) = delete;
  PollingPause& operator=(const PollingPause&) = delete;

  /// False if that call had not returned in time.
  bool quiet() const noexcept { return quiet_; }

 private:
  bool quiet_;
};

/// Lets go of the GPU with this CUDA ordinal. Call it before `cudaDeviceReset` or `cuCtxDestroy`,
/// while no other thread is timing on that GPU. Work that has finished is recorded, and the rest
/// ends as `unfinished`. A later timer starts afresh.
///
/// Returns false if a driver call of the library's was still in progress after `timeout`.
RANKSCOPE_API bool ReleaseDevice(
    int ordinal, std::chrono::milliseconds timeout = std::chrono::seconds(1)) noexcept;

}  // namespace cuda
}  // namespace rankscope
