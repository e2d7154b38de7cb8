#pragma once

#include <rankscope/rankscope.h>

#include <optional>
#include <string>

#include "job.h"
#include "program.h"

namespace reshard {

bool IsPassName(const std::string& name);

/// The compile takes its `op` from the thread's context. It never returns from `hang_pass`.
rankscope::CompileResult<Plan> Compile(const Job& job, const std::optional<std::string>& hang_pass);

}  // namespace reshard
