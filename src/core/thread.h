#pragma once

#include <functional>
#include <thread>

#include "rankscope/export.h"

namespace rankscope::internal {

/// Starts a named thread with all signals blocked, so that the host's never land on it. Threads
/// that it starts in turn inherit the mask. Throws std::system_error.
RANKSCOPE_API std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace rankscope::internal
