#include "ship/counter_sampler.h"

#include <cstring>

#include "record/cells.h"

namespace rankscope::internal {

void CounterSampler::Sample(RowWriter& writer, std::int64_t now_ns) {
  const auto write = [&](const void* cell, std::uint64_t state, Name name, const char* kind,
                         CounterRow row) {
    const auto found = written_.find(cell);
    if (found != written_.end() && found->second == state) return;
    row.time_ns = now_ns;
    row.name = name.text();
    row.kind = kind;
    if (writer.Add(row)) written_[cell] = state;  // A dropped value is tried again.
  };

  counter_cells.ForEach([&](Name name, const CounterCell& cell) {
    const std::uint64_t total = cell.Read();
    CounterRow row;
    row.value = static_cast<double>(total);
    write(&cell, total, name, "counter", row);
  });
  gauge_cells.ForEach([&](Name name, const GaugeCell& cell) {
    const std::optional<double> value = cell.Read();
    if (!value) return;
    CounterRow row;
    row.value = *value;
    std::uint64_t bits = 0;
    std::memcpy(&bits, &row.value, sizeof(bits));
    write(&cell, bits, name, "gauge", row);
  });
  wait_cells.ForEach([&](Name name, const WaitCell& cell) {
    const WaitTotals totals = cell.Read();
    CounterRow row;
    row.calls = static_cast<I64>(totals.calls);
    row.total_ns = static_cast<I64>(totals.total_ns);
    row.max_ns = static_cast<I64>(totals.max_ns);
    row.errors = static_cast<I64>(totals.errors);
    write(&cell, totals.calls, name, "wait", row);
  });
}

}  // namespace rankscope::internal
