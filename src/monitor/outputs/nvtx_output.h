#pragma once

#include <memory>

#include "monitor/sample.h"

namespace rankscope::monitor {

/// Shows the readings as NVTX counters in the domain "rankscope".
std::unique_ptr<Output> MakeNvtxOutput();

}  // namespace rankscope::monitor
