#pragma once

// From the C interface's values to the library's.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "base/notices.h"
#include "rankscope/c.h"
#include "rankscope/collective.h"
#include "rankscope/status.h"
#include "wire/rows.h"

struct rankscope_comm {
  rankscope::Communicator communicator;
};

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

template <typename Number>
Number Cell(Number value) noexcept {
  return value < 0 ? kNull<Number> : value;
}

inline bool IsKind(std::int32_t kind) noexcept {
  if (kind >= 0 && kind <= RANKSCOPE_TEARDOWN) return true;
  Warn("a call's kind is not a rankscope_kind of this release; such calls are not recorded");
  return false;
}

inline Status StatusOf(std::int32_t status) noexcept {
  static_assert(RANKSCOPE_CANCELLED == static_cast<int>(Status::kCancelled));
  return status < 0 || status > RANKSCOPE_CANCELLED ? Status::kFailed : static_cast<Status>(status);
}

}  // namespace rankscope::internal
