#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "rankscope/compile_metrics.h"

namespace rankscope::internal {

/// The id of a participant that has only a label.
inline constexpr std::int64_t kNoRank = -1;

/// What a compile's rows hold beyond its CompileMetrics, whose layout is fixed.
struct CompileDetails {
  std::string reason;
  std::map<std::pair<std::int64_t, std::string>, std::int64_t> instructions;  ///< By id and label.
};

/// Publishes a compile's rows. They go in order of worth, since a full ring drops the last ones.
void PublishCompile(const CompileMetrics& metrics, const CompileDetails& details,
                    std::optional<int> rank) noexcept;

}  // namespace rankscope::internal
