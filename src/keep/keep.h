#pragma once

// A keeper is a process of its own that holds the black boxes of a job's processes, and delivers
// what one leaves when it dies. It must record nothing itself. `rankscope run` calls these through
// ctypes, in the very library that the job uses.

#include "rankscope/export.h"

extern "C" {

/// Takes over a connection that a process has made to the keeper's socket, and returns at once.
RANKSCOPE_API void rankscope_keep(int connection) noexcept;

/// Gives processes that are still there a moment to end, and waits for all recoveries.
RANKSCOPE_API void rankscope_keep_finish() noexcept;
}
