#pragma once

// The recording path, on the host's threads. After warm-up it takes no lock and allocates nothing.
// Work that is given to it ends as rows, or as counted drops.

#include <cstdint>
#include <optional>

#include "gpu/driver.h"
#include "gpu/slot.h"
#include "gpu/stream_binding.h"
#include "gpu/work.h"
#include "rankscope/status.h"
#include "record/drops.h"
#include "wire/layout.h"

namespace rankscope::internal::gpu {

/// Records the start event, and shows `work` as pending. Null if it was dropped instead.
RANKSCOPE_CROSSES Slot* Begin(const Target& target, Work& work) noexcept;
Slot* Begin(StreamBinding& binding, Work& work) noexcept;

/// A start event that was recorded before the work was known, or the reason why it was not.
struct EarlyStart {
  Slot* slot = nullptr;
  Drop reason = Drop::kGpuError;
};

/// Begin in two steps. The second must follow.
RANKSCOPE_CROSSES EarlyStart StartEarly(const Target& target) noexcept;
RANKSCOPE_CROSSES Slot* Begin(const EarlyStart& start, Work& work) noexcept;

/// Records the stop event. Each of these three gives up the slot.
RANKSCOPE_CROSSES void End(Slot& slot, Status status) noexcept;

/// Nothing was queued: the row is `failed`, and has no duration.
RANKSCOPE_CROSSES void EndUnlaunched(Slot& slot, bool refused) noexcept;

RANKSCOPE_CROSSES void EndDropped(Slot& slot, Drop reason) noexcept;

/// Gives up a slot whose events a graph's launch records. If that failed, so does the row.
void SubmitEnded(Slot& slot, const Work& work, bool launched) noexcept;

}  // namespace rankscope::internal::gpu
