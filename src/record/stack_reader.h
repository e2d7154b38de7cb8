#pragma once

#include <atomic>

#include "rankscope/c.h"

namespace rankscope::internal {

/// What rankscope_set_stack_reader was given.
inline std::atomic<rankscope_stack_reader> stack_reader{nullptr};

}  // namespace rankscope::internal
