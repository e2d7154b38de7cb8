#pragma once

#include <map>
#include <string>
#include <string_view>

#include "rankscope/export.h"

namespace rankscope::internal {

/// Writes "rankscope: TEXT" on stderr with control characters escaped, once for each distinct text.
RANKSCOPE_API void Warn(std::string_view text) noexcept;

/// Says, in heartbeats and so in `rankscope status`, why `subject` is unavailable or degraded. An
/// empty reason withdraws the note. It locks and allocates, so keep it off the recording path.
RANKSCOPE_API void SetNote(std::string_view subject, std::string_view reason) noexcept;

std::map<std::string, std::string> Notes();

}  // namespace rankscope::internal
