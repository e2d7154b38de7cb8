#pragma once

// From the C interface's values to the library's.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "rankscope/c.h"
#include "rankscope/status.h"

namespace rankscope::internal {

/// The fields that the caller's release has, over `defaults`. It copies only an older struct.
template <typename Struct>
const Struct& Complete(const Struct* given, Struct& defaults) noexcept {
  if (given == nullptr) return defaults;
  if (given->size >= sizeof(Struct)) return *given;
  std::memcpy(&defaults, given, given->size);
  return defaults;
}

template <typename Number>
std::optional<Number> Given(Number value) noexcept {
  return value < 0 ? std::nullopt : std::optional<Number>(value);
}

inline Status StatusOf(std::int32_t status) noexcept {
  static_assert(RANKSCOPE_CANCELLED == static_cast<int>(Status::kCancelled));
  return status < 0 || status > RANKSCOPE_CANCELLED ? Status::kFailed : static_cast<Status>(status);
}

}  // namespace rankscope::internal
