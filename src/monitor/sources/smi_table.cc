#include "monitor/sources/smi_table.h"

#include <algorithm>
#include <map>
#include <optional>

#include "monitor/sources/throttle.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using Cells = std::map<std::string_view, std::string_view>;

constexpr std::string_view kReasons = "clocks_event_reasons.active";
constexpr std::string_view kOldReasons = "clocks_throttle_reasons.active";

struct Gauge {
  std::string_view column;
  double GpuRow::*cell;
  std::string_view field;
};

/// A column that is the sum of whichever of its fields the GPU has.
struct Count {
  std::string_view column;
  std::int64_t GpuRow::*cell;
  double scale;
  std::string_view fields[4];
};

constexpr Gauge kGauges[] = {
    {"util_pct", &GpuRow::util_pct, "utilization.gpu"},
    {"memory_util_pct", &GpuRow::memory_util_pct, "utilization.memory"},
    {"power_w", &GpuRow::power_w, "power.draw"},
    {"temperature_c", &GpuRow::temperature_c, "temperature.gpu"},
    {"memory_temperature_c", &GpuRow::memory_temperature_c, "temperature.memory"},
    {"sm_clock_mhz", &GpuRow::sm_clock_mhz, "clocks.current.sm"},
    {"memory_clock_mhz", &GpuRow::memory_clock_mhz, "clocks.current.memory"},
};

constexpr Count kCounts[] = {
    {"memory_used_bytes", &GpuRow::memory_used_bytes, 1 << 20, {"memory.used"}},
    {"memory_total_bytes", &GpuRow::memory_total_bytes, 1 << 20, {"memory.total"}},
    {"ecc_errors",
     &GpuRow::ecc_errors,
     1,
     {"ecc.errors.corrected.volatile.total", "ecc.errors.uncorrected.volatile.total"}},
    {"throttled_ns",
     &GpuRow::throttled_ns,
     1e3,
     {"clocks_event_reasons_counters.sw_power_cap",
      "clocks_event_reasons_counters.sw_thermal_slowdown",
      "clocks_event_reasons_counters.hw_thermal_slowdown",
      "clocks_event_reasons_counters.hw_power_brake_slowdown"}},
};

/// A number, alone or before its unit. Anything else is one of many words for "missing".
std::optional<double> NumberIn(std::string_view cell) {
  const std::optional<double> number = TakeNumber(cell);
  return cell.empty() || cell.front() == ' ' ? number : std::nullopt;
}

bool IsPlaceholder(std::string_view cell) { return StartsWith(cell, "[") || cell == "N/A"; }

void AddRow(const Cells& cells, std::int64_t time_ns, Sample& sample) {
  const auto cell = [&](std::string_view field) {
    const auto found = cells.find(field);
    return found != cells.end() ? found->second : "[not in this driver]";
  };
  const std::string subject = "nvidia " + std::string(cell("index"));
  GpuRow row;
  row.time_ns = time_ns;
  row.vendor = "nvidia";
  row.via = "nvidia-smi";
  row.index = internal::OrNull<std::int32_t>(ParseInteger<std::int32_t>(cell("index")));
  if (!IsPlaceholder(cell("uuid"))) row.uuid = sample.Keep(cell("uuid"));
  if (!IsPlaceholder(cell("name"))) row.model = sample.Keep(cell("name"));

  for (const Gauge& gauge : kGauges) {
    row.*gauge.cell = internal::OrNull<double>(NumberIn(cell(gauge.field)));
    if (IsNull(row.*gauge.cell)) sample.AddUnsupported(subject, gauge.column, cell(gauge.field));
  }
  for (const Count& count : kCounts) {
    std::optional<double> total;
    std::string_view why = cell(count.fields[0]);
    for (const std::string_view field : count.fields) {
      if (const auto number = NumberIn(cell(field))) total = total.value_or(0) + *number;
      // A sum that lacks a term only this once would look like a reset, and then a jump.
      if (cell(field) == "[Unknown Error]") {
        total.reset();
        why = cell(field);
        break;
      }
    }
    if (total && *total * count.scale < 0x1p63) {
      row.*count.cell = static_cast<std::int64_t>(*total * count.scale);
    } else {
      sample.AddUnsupported(subject, count.column, why);
    }
  }

  const std::string_view reasons = cell(cells.count(kReasons) != 0 ? kReasons : kOldReasons);
  const auto mask =
      StartsWith(reasons, "0x") ? ParseInteger<std::uint64_t>(reasons.substr(2), 16) : std::nullopt;
  if (mask) {
    row.throttle = sample.Keep(ThrottleNames(*mask));
  } else {
    sample.AddUnsupported(subject, "throttle", reasons);
  }
  sample.AddUnsupported(subject, "energy_j, xid", "nvidia-smi has no such field");
  if (!sample.AddGpu(row)) {
    sample.AddNote(subject, Note::Kind::kProblem,
                   "nvidia-smi gives no reading: " + std::string(cell("power.draw")));
  }
}

}  // namespace

std::vector<std::string> SmiFields() {
  std::vector<std::string> fields = {"index", "uuid", std::string(kReasons),
                                     std::string(kOldReasons)};
  for (const Gauge& gauge : kGauges) fields.emplace_back(gauge.field);
  for (const Count& count : kCounts) {
    for (const std::string_view field : count.fields) {
      if (!field.empty()) fields.emplace_back(field);
    }
  }
  fields.emplace_back("name");  // Last, since nothing quotes a comma in it.
  return fields;
}

std::string_view ParseSmiTable(std::string_view output, std::int64_t time_ns, Sample& sample) {
  std::vector<std::string_view> header;
  std::string_view stray;
  for (std::string_view line : Split(output, "\n")) {
    line = Trim(line);
    std::vector<std::string_view> parts = Split(line, ",");
    if (header.empty()) {
      for (std::string_view& part : parts) part = Trim(part.substr(0, part.find('[')));
      if (std::find(parts.begin(), parts.end(), "uuid") != parts.end()) {
        header = std::move(parts);
        continue;
      }
    } else if (parts.size() == header.size() ||
               (parts.size() > header.size() && header.back() == "name")) {
      parts[header.size() - 1] = line.substr(parts[header.size() - 1].data() - line.data());
      Cells cells;
      for (std::size_t i = 0; i < header.size(); ++i) cells[header[i]] = Trim(parts[i]);
      AddRow(cells, time_ns, sample);
      continue;
    }
    if (stray.empty()) stray = line.substr(0, 200);
  }
  return stray;
}

}  // namespace rankscope::monitor
