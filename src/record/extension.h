#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "rankscope/export.h"
#include "wire/rows.h"

namespace rankscope::internal {

/// A part of the library, in another shared object, that holds unfinished work: the GPU timers.
class RANKSCOPE_CROSSES Extension {
 public:
  /// The shipper asks this for each heartbeat. It must not wait for anything that can be stuck.
  /// A null `rank` becomes the process's.
  virtual void ListPending(const std::function<void(const PendingRow&)>& add) = 0;

  /// Flushing and stopping ask this first: publish what has finished, by `deadline_ns` on NowNs.
  virtual void Flush(std::int64_t deadline_ns) = 0;

  /// The Recorder is stopping, and Publishing() is already false. Publish what is left, as
  /// `unfinished` if need be, by `deadline_ns`, and end any thread. The shipper still drains
  /// rings meanwhile. `exiting` says that this is inside `exit`. Another Recorder may follow.
  virtual void Stop(std::int64_t deadline_ns, bool exiting) = 0;

  /// In the child of a fork, where only this thread exists and any lock may be held for ever.
  virtual void AfterFork() noexcept = 0;

  virtual std::size_t FootprintBytes() const noexcept = 0;

 protected:
  ~Extension() = default;
};

/// `extension` must never be destroyed, nor its code unloaded. Lock-free; there is room for eight.
RANKSCOPE_API void AddExtension(Extension& extension) noexcept;

void ForEachExtension(const std::function<void(Extension&)>& visit);

}  // namespace rankscope::internal
