#pragma once

#include <cstdint>
#include <string_view>

#include "rankscope/export.h"

namespace rankscope {

/// How a timed piece of work ended.
enum class Status : std::uint8_t { kOk, kFailed, kThrew, kAborted, kUnfinished, kCancelled };

/// The word in the `status` column.
RANKSCOPE_API std::string_view ToString(Status status) noexcept;

}  // namespace rankscope
