#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "gpu/driver.h"
#include "gpu/pool.h"
#include "gpu/slot.h"

namespace rankscope::internal::gpu {

/// One CUDA context as the timers' threads see it: its pool of events, and the way to its poller.
/// Nothing here takes a lock.
class Device {
 public:
  static constexpr std::uint32_t kSlots = 4096;

  enum class State : std::uint8_t {
    kOpen,
    kFailed,  ///< A sticky error: no driver call is worth making.
    kClosed,  ///< Released, reset or destroyed: no handle may be used.
  };

  struct Identity {
    CUcontext context = nullptr;
    std::uint64_t context_id = 0;
    CUdevice device = 0;
    std::string uuid;
  };

  explicit Device(const Driver& driver) : driver_(driver) {}

  /// Starts afresh on a context. Every slot must be free, and nobody using it.
  void Open(Identity identity);
  void Fail() noexcept;
  void Close() noexcept { state_.store(State::kClosed, std::memory_order_release); }

  const Driver& driver() const noexcept { return driver_; }
  State state() const noexcept { return state_.load(std::memory_order_acquire); }
  CUcontext context() const noexcept { return context_.load(std::memory_order_acquire); }

  /// Only for a thread that holds a slot, or has seen this context in context().
  const Identity& identity() const noexcept { return identity_; }

  /// Takes a slot that has its events. Null with success means that all are in use.
  Slot* TakeSlot(CUresult& result) noexcept;
  void FreeSlot(Slot* slot) noexcept { slots_.Give(slot); }

  /// An event for graphs to record when no replay is being timed. It is never destroyed, since a
  /// graph may outlive everything else. Null if it cannot be made.
  CUevent Placeholder() noexcept;

  /// Creates the events of up to `count` more slots, so that the timers' threads need not.
  void Grow(int count) noexcept;

  /// Passes a slot to the poller.
  void Submit(Slot* slot) noexcept;

  /// What was submitted since the last call, oldest first, linked by `next`.
  Slot* TakeSubmitted() noexcept;

  /// These two need the device to be closed, and its poller to have ended.
  bool AllSlotsFree() noexcept;
  void DestroyEvents() noexcept;

  std::size_t FootprintBytes() const noexcept { return slots_.touched_bytes(); }

 private:
  template <typename Create>
  CUresult Creating(Create create) noexcept;
  CUresult CreateEvents(Slot& slot) noexcept;

  const Driver& driver_;
  std::atomic<State> state_{State::kClosed};
  std::atomic<CUcontext> context_{nullptr};
  Identity identity_;
  std::atomic<CUevent> placeholder_{nullptr};
  alignas(64) std::atomic<Slot*> submitted_{nullptr};
  Pool<Slot, kSlots> slots_;
};

}  // namespace rankscope::internal::gpu
