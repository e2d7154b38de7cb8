#include "rankscope/snapshot.h"

#include "base/format.h"
#include "record/call_slot.h"
#include "record/cells.h"
#include "record/extension.h"
#include "record/extent_pool.h"
#include "record/operation_slot.h"
#include "record/ring_pool.h"
#include "ship/shipper.h"

namespace rankscope {
namespace {

using internal::Format;

template <typename T, typename Stored>
Reading<T> Find(const std::map<std::string, Stored>& values, std::string_view kind,
                const std::string& name) {
  const auto found = values.find(name);
  if (found == values.end()) {
    return {std::nullopt, Format("no {} named \"{}\" was registered", kind, name)};
  }
  Reading<T> reading{found->second, {}};
  if (!reading.available()) reading.reason = Format("{} \"{}\" was never set", kind, name);
  return reading;
}

template <typename Table, typename Value>
void ReadAll(const Table& cells, std::map<std::string, Value>& values, Footprint& footprint) {
  cells.ForEach([&](Name name, const auto& cell) { values.emplace(name.text(), cell.Read()); });
  footprint.other_bytes += cells.Bytes();
}

}  // namespace

std::string Footprint::ToString() const {
  const auto mib = [](std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
  return Format(
      "rankscope memory: {:.2f} MiB ({:.2f} in {} ring{}, {:.2f} of {:.2f} buffered, {:.2f} other)",
      mib(total_bytes()), mib(ring_bytes), rings, rings == 1 ? "" : "s", mib(buffer_bytes),
      mib(buffer_limit_bytes), mib(other_bytes));
}

Reading<std::uint64_t> Snapshot::counter(const std::string& name) const {
  return Find<std::uint64_t>(counters, "counter", name);
}

Reading<double> Snapshot::gauge(const std::string& name) const {
  return Find<double>(gauges, "gauge", name);
}

Reading<WaitTotals> Snapshot::wait(const std::string& name) const {
  return Find<WaitTotals>(waits, "wait", name);
}

Snapshot TakeSnapshot() {
  Snapshot snapshot;
  Footprint& footprint = snapshot.footprint;
  footprint.other_bytes = internal::NameBytes() + internal::OperationSlot::PoolBytes() +
                          internal::CallSlot::PoolBytes();
  ReadAll(internal::counter_cells, snapshot.counters, footprint);
  ReadAll(internal::gauge_cells, snapshot.gauges, footprint);
  ReadAll(internal::wait_cells, snapshot.waits, footprint);
  internal::ForEachExtension(
      [&](internal::Extension& extension) { footprint.other_bytes += extension.FootprintBytes(); });
  footprint.rings = internal::RingCount();
  footprint.ring_bytes = internal::PoolBytes();
  if (const auto shipper = internal::Shipper::Running()) {
    snapshot.rows.value = shipper->Measure(footprint);
  } else {
    snapshot.rows.reason = "no Recorder is shipping rows";
  }
  return snapshot;
}

}  // namespace rankscope
