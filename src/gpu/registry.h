#pragma once

// The process's pollers, one for each context that has been timed, and their ties to the Recorder.

#include <cstdint>

#include "gpu/driver.h"
#include "gpu/poller.h"
#include "wire/layout.h"

namespace rankscope::internal::gpu {

/// The poller of `context`, which must be current, or a green part of it. Only the first call for a
/// context locks or allocates. Null with success means that there is no room for another.
Poller* PollerOf(const Driver& driver, CUcontext context, CUresult& result) noexcept;

/// True once the process is exiting, and in the child of a process that used the GPU. No driver
/// call may be made then.
bool Halted() noexcept;

/// Publishes what the GPUs have finished.
RANKSCOPE_CROSSES void FlushAll(std::int64_t deadline_ns) noexcept;

bool Pause(std::int64_t deadline_ns) noexcept;
void Resume() noexcept;

bool Release(int ordinal, std::int64_t deadline_ns) noexcept;

}  // namespace rankscope::internal::gpu
