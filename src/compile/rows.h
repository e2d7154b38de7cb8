#pragma once

#include <optional>

#include "rankscope/compile_metrics.h"

namespace rankscope::internal {

/// Publishes a compile's rows. They go in order of worth, since a full ring drops the last ones.
void PublishCompile(const CompileMetrics& metrics, std::optional<int> rank) noexcept;

}  // namespace rankscope::internal
