#include "monitor/sources/nic_source.h"

#include <algorithm>

#include "monitor/file.h"

namespace rankscope::monitor {
namespace {

using internal::OrNull;

constexpr std::int64_t kFindEveryNs = 2 * internal::kSecondNs;

// Counters and the clock are not read at one instant, so a full link can seem a little faster.
constexpr double kLinkTolerance = 1.1;

std::optional<std::int64_t> ReadBytes(const Port& port, const std::string& path, Sample& sample) {
  const Attribute file(path);
  const std::optional<std::int64_t> count = file.Count();
  // InfiniBand's old 32-bit counters do not wrap, but stay at their maximum.
  const bool saturated = port.bytes_per_count > 1 && count == UINT32_MAX;
  if (count && !saturated && *count <= INT64_MAX / port.bytes_per_count) {
    return *count * port.bytes_per_count;
  }
  sample.AddNote(port.name, Note::Kind::kProblem,
                 path + ": " + (saturated ? "the 32-bit counter is full" : file.Problem()));
  return std::nullopt;
}

}  // namespace

void NicSource::Read(Sample& sample) {
  if (!found_ns_ || now_ns_() - *found_ns_ >= kFindEveryNs) FindPorts();
  for (Watched& watched : watched_) ReadPort(watched, sample);
}

void NicSource::FindPorts() {
  std::vector<Watched> found;
  for (Port& port : find_()) {
    const auto known = std::find_if(watched_.begin(), watched_.end(),
                                    [&](const Watched& old) { return old.port.name == port.name; });
    found.push_back(known != watched_.end() ? *known : Watched{});
    found.back().port = std::move(port);
  }
  watched_ = std::move(found);
  found_ns_ = now_ns_();
}

void NicSource::ReadPort(Watched& watched, Sample& sample) {
  const Port& port = watched.port;
  const std::optional<std::int64_t> rx = ReadBytes(port, port.rx_path, sample);
  const std::optional<std::int64_t> tx = ReadBytes(port, port.tx_path, sample);
  if (!rx && !tx) return;

  NicRow& row = sample.nics.emplace_back();
  row.time_ns = now_ns_();
  row.interface = sample.Keep(port.name);
  row.kind = port.kind;
  row.rx_bytes = OrNull<std::int64_t>(rx);
  row.tx_bytes = OrNull<std::int64_t>(tx);
  if (rx) row.rx_bytes_per_s = OrNull<double>(watched.rx.Update(*rx, row.time_ns));
  if (tx) row.tx_bytes_per_s = OrNull<double>(watched.tx.Update(*tx, row.time_ns));
  row.link_bytes_per_s = OrNull<double>(port.link_bytes_per_s);

  const double limit = kLinkTolerance * row.link_bytes_per_s;  // Comparisons with null are false.
  if (IsPhysical(port.kind) && (row.rx_bytes_per_s > limit || row.tx_bytes_per_s > limit)) {
    watched.was_too_fast = true;
  }
  if (watched.was_too_fast) {
    sample.AddNote(port.name + " rate", Note::Kind::kProblem,
                   "above the link's speed: the driver counts in another unit, or updates its "
                   "counters less often than --interval");
  }
}

}  // namespace rankscope::monitor
