#pragma once

#include <cstdint>

#include "record/nvtx.h"
#include "record/publish.h"
#include "record/ring_pool.h"

namespace rankscope::internal {

/// Shows a compile or a pass as open in heartbeats. It is BeginMark and EndScope, but their common
/// case takes the caller's time stamp, which halves the clock reads of a pass.
class OpenMark {
 public:
  void BeginCompile(Name name) noexcept {
    if (detail::Recording()) ticket_ = BeginMark(Mark::kCompile, name);
  }

  /// Passes take at most half of the ring. A burst of short runs would otherwise fill it just
  /// before their compile's rows need it.
  void BeginPass(Name name, std::uint64_t ticks) noexcept {
    if (!detail::Recording()) return;
    Ring* ring = thread_state.ring;
    if (ring->Held() >= RingCapacity() / 2 && !NvtxOn()) return;
    if (ring->TryClaim(2)) {
      ticket_ = {ring, ring->Push(Slot(ticks, Record::kPass, name.id()))};
    } else {
      ticket_ = BeginMark(Mark::kPass, name);
    }
  }

  void End(std::uint64_t ticks) const noexcept {
    if (ticket_.owner == nullptr) return;
    Ring* ring = thread_state.ring;
    if (ticket_.owner == ring) {
      ring->Push(Slot(ticks, Record::kEnd, static_cast<std::uint32_t>(ticket_.position)));
    } else {
      detail::EndScope(ticket_, Status::kOk);
    }
  }

 private:
  detail::Ticket ticket_;
};

}  // namespace rankscope::internal
