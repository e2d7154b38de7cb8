#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>

#include "gpu/device.h"
#include "gpu/slot.h"
#include "gpu/work.h"
#include "wire/rows.h"

namespace rankscope::internal::gpu {

/// One device's submitted slots, by stream, in the order in which they began. It makes no driver
/// call and has no lock of its own.
class Backlog {
 public:
  struct Stream {
    std::int64_t id = 0;
    std::int64_t progress_ns = 0;
    bool blocked = false;  ///< The GPU had not reached some slot's start when last asked.
    Slot* first = nullptr;
    Slot** end = &first;
  };

  explicit Backlog(Device& device) : device_(device) {}

  /// Takes in what was submitted. It only appends, so pointers to streams and links stay valid.
  void Admit();

  std::list<Stream>& streams() noexcept { return streams_; }

  /// Publishes or drops the slot's rows.
  void Report(const Stream& stream, Slot& slot, Timing timing) noexcept;

  /// Frees the slot at `link`, which was reported and has ended.
  void Remove(Stream& stream, Slot** link) noexcept;

  /// Frees every such slot, and sets aside the streams that have none left.
  void Tidy() noexcept;

  /// Lists each stream's slots from place `from` up to place `to`. `current` says that the poller
  /// is keeping up, so that what it has not seen start is known to be queued.
  void List(std::size_t from, std::size_t to, bool current,
            const std::function<void(const PendingRow&)>& add) const;

 private:
  Stream& StreamOf(const Slot& slot);

  Device& device_;
  std::list<Stream> streams_;
  std::list<Stream> spare_;  // Keeps the steady state free of allocation.
};

}  // namespace rankscope::internal::gpu
