#include "core/switches.h"

#include "rankscope/scope.h"

namespace rankscope {

bool detail::recording = false;

namespace internal {

Switches switches;

void SetRecording(bool on) noexcept { __atomic_store_n(&detail::recording, on, __ATOMIC_SEQ_CST); }

void SwitchAllOff() noexcept {
  SetRecording(false);
  switches.shipping.store(false);
  switches.nvtx.store(false);
}

}  // namespace internal
}  // namespace rankscope
