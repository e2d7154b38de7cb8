#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "gpu/anchor.h"
#include "gpu/backlog.h"
#include "gpu/device.h"
#include "record/drops.h"
#include "wire/rows.h"

namespace rankscope::internal::gpu {

/// What keeps every poller of the process out of the driver.
struct Holds {
  std::atomic<int> pauses{0};
  std::atomic<bool> halted{false};  ///< For good: the process is exiting, or is a fork's child.

  bool any() const noexcept { return pauses.load() > 0 || halted.load(); }
};

/// Turns one device's slots into rows, on a thread of its own, so that a stuck GPU holds up neither
/// the other GPUs nor the shipper. Its lock is never held across a driver call. Never destroyed.
class Poller {
 public:
  Poller(const Driver& driver, const Holds& holds)
      : holds_(holds), device_(driver), backlog_(device_) {}

  Device& device() noexcept { return device_; }

  /// Starts the thread if need be. False if it cannot.
  bool EnsureRunning() noexcept { return wanted_.load(std::memory_order_acquire) || Start(); }

  /// Waits until what the GPU has finished is published, unless the driver is stuck or held.
  void Flush(std::int64_t deadline_ns);

  /// Once a hold is set: waits for the driver call in progress. False if it has not returned.
  bool Quiesce(std::int64_t deadline_ns);

  /// Publishes what is left as `unfinished` and ends the thread. False if the thread is stuck, in
  /// which case it ends when the driver returns.
  bool Stop(std::int64_t deadline_ns);

  /// After Stop, for a closed device whose context still exists. Makes driver calls.
  void DestroyHandles() noexcept;

  /// Opens the device on another context, if it is closed and nothing refers to it any more.
  bool Reopen(const Device::Identity& identity);

  struct Health {
    bool stuck = false;   ///< A driver call has not returned for a long time.
    bool behind = false;  ///< It was paused, and has not looked at the GPU since.
  };

  /// As Backlog::List.
  Health List(std::size_t from, std::size_t to, const std::function<void(const PendingRow&)>& add);

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Finding : std::uint8_t { kResolved, kRunning, kQueued, kInterrupted };

  bool Start() noexcept;
  void Run();
  bool Sweep(Lock& lock);
  Finding Inspect(Lock& lock, Backlog::Stream& stream, Slot& slot);
  Finding HandleError(Backlog::Stream& stream, Slot& slot, CUresult result);
  void Abandon(Lock& lock, Status status, std::int64_t deadline_ns);
  bool AwaitRoom(Lock& lock, const Slot& slot, std::int64_t deadline_ns);
  void PublishUncertainty();
  bool Stuck() const noexcept;
  bool MayCallDriver() const noexcept;

  /// Runs `calls` without the lock. Null if the driver may not be called now.
  template <typename Calls>
  std::optional<CUresult> CallDriver(Lock& lock, Calls calls);
  CUresult Prepare() noexcept;
  std::int64_t PlaceStart(const Slot& slot, std::int64_t enqueue_ns) noexcept;

  template <typename Condition>
  bool Await(Lock& lock, std::int64_t deadline_ns, Condition condition);

  const Holds& holds_;
  Device device_;
  std::atomic<bool> wanted_{false};  // Changed only under the lock.

  std::mutex mutex_;
  std::condition_variable wake_;     // For the thread.
  std::condition_variable changed_;  // For those who wait for it.
  Backlog backlog_;
  std::thread thread_;
  bool running_ = false;
  bool behind_ = false;
  bool ring_jammed_ = false;
  std::optional<std::int64_t> in_driver_since_ns_;
  std::uint64_t sweeps_asked_ = 0;
  std::uint64_t sweeps_done_ = 0;

  // The thread's own.
  Anchor anchor_;
  bool bound_ = false;
  bool prepared_ = false;
  Drop error_reason_ = Drop::kGpuError;  // Of the last CallDriver that failed.
  std::optional<std::int64_t> uncertainty_ns_;
  std::int64_t published_uncertainty_ns_ = 0;
};

}  // namespace rankscope::internal::gpu
