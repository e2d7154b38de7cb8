#pragma once

#include <memory>

#include "monitor/sample.h"

namespace rankscope::monitor {

using MakeOutput = std::unique_ptr<Output> (*)();

/// The whole program. With `profiler`, readings go to that output and not to RANKSCOPE_ENDPOINT,
/// which a profiler's plugin inherits from the job without being meant.
int Main(int argc, char** argv, MakeOutput profiler = nullptr);

}  // namespace rankscope::monitor
