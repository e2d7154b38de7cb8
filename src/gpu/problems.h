#pragma once

// Says why GPU timers are dropped, on stderr and in heartbeats. Only the first time that a reason
// comes up costs more than an atomic load.

#include "gpu/driver.h"
#include "record/drops.h"
#include "wire/layout.h"

namespace rankscope::internal::gpu {

/// Returns `reason`.
RANKSCOPE_CROSSES Drop Explain(Drop reason, const char* text) noexcept;

/// Returns the reason under which to count a timer that met this error.
Drop ExplainError(const Driver& driver, CUresult result) noexcept;

/// When a Recorder stops: under the next one, the notes are written afresh.
void ForgetProblems() noexcept;

}  // namespace rankscope::internal::gpu
