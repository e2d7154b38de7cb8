#pragma once

#include <atomic>

namespace rankscope::internal {

/// The process-wide state that the recording path tests. Only the Recorder changes it.
struct Switches {
  std::atomic<bool> shipping{false};  ///< Someone drains the rings.
  std::atomic<bool> nvtx{false};
};

__attribute__((visibility("hidden"))) extern Switches switches;

inline bool Shipping() noexcept { return switches.shipping.load(std::memory_order_acquire); }

/// Sets detail::recording: whether new work is timed at all.
void SetRecording(bool on) noexcept;

/// For a new Recorder, before it ships: makes the black box hold all that its rows may refer to.
void PrepareBox() noexcept;

void SwitchAllOff() noexcept;

}  // namespace rankscope::internal
