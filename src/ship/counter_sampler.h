#pragma once

#include <cstdint>
#include <unordered_map>

#include "ship/row_writer.h"

namespace rankscope::internal {

/// Writes a row for each counter, gauge and wait that has changed since its last row.
class CounterSampler {
 public:
  void Sample(RowWriter& writer, std::int64_t now_ns);

 private:
  std::unordered_map<const void*, std::uint64_t> written_;  // By cell.
};

}  // namespace rankscope::internal
