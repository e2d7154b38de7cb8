#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "gpu/driver.h"
#include "gpu/work.h"
#include "rankscope/status.h"
#include "record/drops.h"

namespace rankscope::internal::gpu {

class Device;

/// A pooled pair of events, and the work between them.
///
/// The timer's thread fills it and hands it to the poller when the work begins, so that a hang
/// shows. From then on that thread writes only `ending` and `phase`, and only the poller frees it.
struct Slot {
  /// The events keep the stamps of their last use, so only this says which ones may be read.
  enum class Phase : std::uint8_t { kNew, kStartRecorded, kEnded };

  struct Ending {
    Status status = Status::kOk;
    bool timed = false;        ///< Both events were recorded for this use.
    bool refused = false;      ///< The call had no effect, and gave its number back.
    std::optional<Drop> drop;  ///< Set if there is to be no row.
  };

  Device* device = nullptr;
  CUevent start = nullptr;
  CUevent stop = nullptr;

  CUstream stream = nullptr;
  std::int64_t stream_id = 0;
  CUcontext green = nullptr;     ///< Set if `stream` is this green context's default stream.
  bool beside_previous = false;  ///< In a graph's branch: it may start before the slot ahead of it.
  Work work;
  Slot* next_deferred = nullptr;  ///< For the timer's thread, until it ends the slot.
  Ending ending;
  std::atomic<Phase> phase{Phase::kNew};  ///< Its release publishes `ending`.

  // The poller's.
  Slot* next = nullptr;
  std::optional<std::int64_t> start_ns;  ///< Set once the GPU has reached the start.
  bool reported = false;                 ///< `work` is disposed of; the slot waits for its timer.
};

}  // namespace rankscope::internal::gpu
