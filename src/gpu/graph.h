#pragma once

// Scopes inside a CUDA graph. The capture gets two event nodes for each, which record a placeholder
// that nobody reads. For the length of one launch the nodes hold a slot's events instead, so each
// replay has events of its own, however far ahead the host runs.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/driver.h"
#include "gpu/slot.h"
#include "gpu/stream_binding.h"
#include "rankscope/name.h"

namespace rankscope::internal::gpu {

/// A scope that is open on a capturing stream.
struct CapturedScope;

/// The scopes of one capture. Any thread may add to them; one thread at a time launches.
class Graph {
 public:
  /// Null, with a warning, if the target's capture cannot be timed.
  static Graph* Watch(const Target& target) noexcept;
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// On a capturing stream. Null if the scope was counted as dropped instead.
  static CapturedScope* BeginScope(StreamBinding& binding, Name name, int depth) noexcept;
  static void EndScope(CapturedScope* scope) noexcept;

  /// The two halves of a launch. `depth` is that of the launch itself.
  void Lend(CUgraphExec exec, const Target& target) noexcept;
  void TakeBack(CUgraphExec exec, int depth, bool launched) noexcept;

 private:
  struct Scope {
    Name name;
    int depth = 0;
    CUgraphNode start = nullptr;
    CUgraphNode stop = nullptr;  ///< Null if it never ended in the capture, and was counted then.
    Slot* lent = nullptr;
    bool stuck = false;  ///< The nodes still hold a slot's events, so that slot is given up.
  };

  Graph() = default;
  static Graph* Find(std::uint64_t capture) noexcept;
  bool Owns(const Device& device) const noexcept;
  CUresult SetEvents(CUgraphExec exec, const Scope& scope, CUevent start,
                     CUevent stop) const noexcept;
  void LendTo(CUgraphExec exec, Scope& scope, StreamBinding& binding) noexcept;

  const Driver* driver_ = nullptr;
  std::uint64_t capture_ = 0;
  std::uint64_t serial_ = 0;
  CUcontext context_ = nullptr;
  std::uint64_t context_id_ = 0;
  CUevent placeholder_ = nullptr;
  std::vector<Scope> scopes_;  // In the order in which they began.
  CUstream first_stream_ = nullptr;
  bool branched_ = false;  // Scopes were captured on several streams.
  bool launched_ = false;
  Device* lender_ = nullptr;  // Set during a launch for which a slot was taken.
  std::int64_t launch_ns_ = 0;
  Graph* next_ = nullptr;
};

}  // namespace rankscope::internal::gpu
