#pragma once

// Loads a profiler plugin as NCCL does, and tells it what happens. The machine's mutex is held.
//
//   RANKSCOPE_DOUBLE_PROFILER_VERSION=4   The newest interface that this NCCL knows. Otherwise 5.
//   RANKSCOPE_DOUBLE_NETWORK=MB_PER_S     Each rank sends to the next, or to a send's peer, over
//                                         a network of this speed, and reports its steps.
//   RANKSCOPE_DOUBLE_SLOW_LINK=FROM,N     That rank's link is N times slower.
//   RANKSCOPE_DOUBLE_STUCK=RANK,N         That rank's Nth kernel serves its peers, and never ends.
//   RANKSCOPE_DOUBLE_ABORT_STAMPS=1       An aborted kernel stamps its end like any other.

#include <nccl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace rankscope::doubles {

struct NcclCall;
struct NcclRank;

/// The two numbers in one of those variables, or -1.
std::pair<long, long> Setting(const char* variable);

/// The time that a kernel's bytes take on the link from `rank`, or on the slowest. 0 with no
/// network.
std::int64_t NetworkNs(std::size_t bytes, std::optional<int> rank);

/// The events of one run of one kernel.
struct KernelEvents {
  struct Task {
    void* handle;
    int channels;
    int network_peer;  ///< Negative if it sends nothing.
    std::size_t bytes;
  };

  std::vector<Task> tasks;
  std::vector<void*> channels;  ///< Those that have begun and not ended.
  std::vector<std::pair<void*, std::size_t>> sends;
};

/// One communicator's use of the plugin. Without one, every method does nothing.
class Profiler {
 public:
  explicit Profiler(const NcclRank& rank) : rank_(rank) {}
  ~Profiler() { Finalize(); }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Once all members have joined.
  void Init();
  void Finalize();

  /// On the caller's thread: for each call, and around the end of its outermost group.
  void Issue(NcclCall& call, int group_depth);
  static void GroupEnding();
  static void GroupEnded();

  /// Whether a graph gets the host node that reports each replay.
  bool ReportsReplays() const;

  void Launch(const std::vector<NcclCall>& calls, KernelEvents& events);
  void Begin(KernelEvents& events, std::int64_t ns);

  /// All members have arrived, so the bytes move.
  void Transfer(KernelEvents& events);
  void End(KernelEvents& events, std::int64_t ns);

 private:
  std::uint64_t GpuNs(std::int64_t ns) const;

  const NcclRank& rank_;
  bool tried_ = false;
  std::shared_ptr<bool> attached_ = std::make_shared<bool>(false);  // Steps may outlive this.
  void* context_ = nullptr;
};

}  // namespace rankscope::doubles
