#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/sample.h"

namespace rankscope::monitor {

/// The fields to ask nvidia-smi for.
std::vector<std::string> SmiFields();

/// Adds a row for each GPU in the output of `nvidia-smi --query-gpu=... --format=csv`, whose
/// header says which fields it has. Returns the first line that is no part of the table, if any.
std::string_view ParseSmiTable(std::string_view output, std::int64_t time_ns, Sample& sample);

}  // namespace rankscope::monitor
