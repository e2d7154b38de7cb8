#pragma once

#include <cstdint>

#include "rankscope/name.h"
#include "rankscope/op_id.h"
#include "record/attributes.h"
#include "record/slot_pool.h"

namespace rankscope::internal {

inline constexpr std::uint32_t kMaxOpenOperations = 16384;

struct OperationStart {
  OpId op;
  std::int64_t start_ns = 0;
  Name name;
  std::int32_t rank = 0;
};

struct HeldOperation {
  std::int64_t bytes = 0;
  Attributes attributes;
};

using OperationSlot =
    PooledSlot<OperationStart, HeldOperation, kMaxOpenOperations, Boxed::kOperation>;

}  // namespace rankscope::internal
