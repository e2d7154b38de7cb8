#pragma once

// Times work on CUDA streams with pooled events. Link rankscope::cuda. It needs no CUDA header and
// no CUDA runtime: it uses the driver that the program has loaded, and never initialises it.

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "rankscope/collective.h"
#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"
#include "rankscope/status.h"

struct CUgraphExec_st;
struct CUstream_st;

namespace rankscope {

namespace internal::gpu {
struct CapturedScope;
class Graph;
struct Slot;
}  // namespace internal::gpu

namespace detail {

/// The driver's handle for what stream 0 means. The caller's compiler flags decide that, so it
/// travels as a default argument, which is evaluated in the caller's translation unit.
enum class NullStream : std::uint8_t { kLegacy = 1, kPerThread = 2 };

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr NullStream kNullStream = NullStream::kPerThread;
#else
constexpr NullStream kNullStream = NullStream::kLegacy;
#endif

/// Programs that are already built hold one, so it must keep its size.
struct GpuTicket {
  union {
    internal::gpu::Slot* slot = nullptr;     ///< Null when nothing is being timed.
    internal::gpu::CapturedScope* captured;  ///< If `in_graph`.
  };
  int exceptions = 0;
  Status status = Status::kOk;
  bool nvtx = false;
  bool in_graph = false;
};
static_assert(sizeof(GpuTicket) == sizeof(void*) + 8);

}  // namespace detail

namespace cuda {

/// A `cudaStream_t` or a `CUstream`, which are one type.
using Stream = CUstream_st*;

/// A `cudaGraphExec_t` or a `CUgraphExec`, likewise.
using GraphExec = CUgraphExec_st*;

/// Times what is queued on `stream` from its construction to its destruction, as one row of
/// spans.csv. The row appears once the GPU gets there; the stream must outlive only the timer.
///
/// Never synchronises or throws. While the stream is capturing a graph it records nothing and
/// counts a drop, unless a GraphTimers watches the capture.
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

/// Gives each ScopedTimer that is captured into a graph one row for each replay.
///
///     cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
///     rankscope::cuda::GraphTimers timers(stream);
///     ... ScopedTimers and kernels, then end the capture and instantiate it ...
///     timers.Launch(cudaGraphLaunch, exec, stream);
///
/// Each scope adds two event nodes to the graph. Keep the `cudaGraph_t` until the last Launch,
/// since CUDA knows an executable graph's nodes by it. The graph may outlive this object.
class RANKSCOPE_API GraphTimers {
 public:
  /// `stream` must be capturing. Streams that join the capture are covered too. If nothing is
  /// being recorded now, the graph is left as it is, and has no rows.
  explicit GraphTimers(Stream stream,
                       detail::NullStream null_stream = detail::kNullStream) noexcept;
  ~GraphTimers();
  GraphTimers(GraphTimers&& other) noexcept : graph_(std::exchange(other.graph_, nullptr)) {}
  GraphTimers& operator=(GraphTimers&& other) noexcept {
    std::swap(graph_, other.graph_);
    return *this;
  }

  /// Returns `launch(exec, stream)`, which must launch `exec` once, and give 0 for success, as
  /// `cudaGraphLaunch` and `cuGraphLaunch` do. It is called whether or not anything can be timed.
  /// One thread at a time. A launch that bypasses this is safe, and has no rows.
  template <typename Launcher>
  auto Launch(Launcher&& launch, GraphExec exec, Stream stream,
              detail::NullStream null_stream = detail::kNullStream) {
    Replay replay(*this, exec, stream, null_stream);
    const auto result = std::forward<Launcher>(launch)(exec, stream);
    if (static_cast<int>(result) == 0) replay.Launched();
    return result;
  }

 private:
  class RANKSCOPE_API Replay {
   public:
    Replay(const GraphTimers& timers, GraphExec exec, Stream stream,
           detail::NullStream null_stream) noexcept;
    ~Replay();
    Replay(const Replay&) = delete;
    Replay& operator=(const Replay&) = delete;

    void Launched() noexcept { launched_ = true; }

   private:
    internal::gpu::Graph* graph_;
    GraphExec exec_;
    bool launched_ = false;
  };

  internal::gpu::Graph* graph_ = nullptr;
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
