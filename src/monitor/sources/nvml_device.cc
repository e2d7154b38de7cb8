#include "monitor/sources/nvml_device.h"

#include "base/format.h"
#include "monitor/sources/throttle.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

using nvml::FieldValue;
using nvml::kSuccess;

std::string TextOf(const nvml::Function<nvml::Device, char*, unsigned>& get, nvml::Device device) {
  char text[nvml::kTextSize + 1] = {};
  return get(device, text, nvml::kTextSize) == kSuccess ? text : "";
}

std::int64_t ValueOf(const FieldValue& field) {
  switch (field.type) {
    case FieldValue::kDouble:
      return static_cast<std::int64_t>(field.value.f64);
    case FieldValue::kU32:
      return field.value.u32;
    case FieldValue::kI32:
      return field.value.i32;
    case FieldValue::kU16:
      return field.value.u16;
    default:
      return field.value.i64;
  }
}

/// Adds up the fields that this card has. A sum with a term missing by a passing fault would look
/// like a reset and then a jump, so then there is none.
nvml::Code Sum(const std::vector<FieldValue>& fields, std::int64_t& cell) {
  nvml::Code result = fields.front().code;
  std::uint64_t total = 0;
  for (const FieldValue& field : fields) {
    if (field.code == kSuccess) {
      total += static_cast<std::uint64_t>(ValueOf(field));
      result = kSuccess;
    } else if (!nvml::IsUnsupported(field.code)) {
      return field.code;
    }
  }
  if (result == kSuccess) cell = static_cast<std::int64_t>(total);
  return result;
}

bool NeedsOlderCall(nvml::Code code) {
  return code == nvml::kFunctionNotFound || code == nvml::kVersionMismatch ||
         code == nvml::kNotSupported;
}

}  // namespace

NvmlDevice::NvmlDevice(const nvml::Api& api, nvml::EventSet events, unsigned index)
    : api_(api), events_(events), index_(index), subject_(Format("nvidia {}", index)) {}

void NvmlDevice::Take(const nvml::Event& event) {
  if (event.device == device_ && event.type == nvml::kXidEvent) {
    xid_ = static_cast<std::int64_t>(event.data);
  }
}

void NvmlDevice::Read(Sample& sample) {
  if (retry_.Due(internal::NowNs())) {
    fault_.clear();
    if (Open() && ReadCard(sample)) {
      retry_.Succeeded();
      ReadInstances(sample);
    } else {
      retry_.Failed(internal::NowNs());
    }
  }
  if (!fault_.empty()) sample.AddNote(subject_, Note::Kind::kProblem, fault_);
}

bool NvmlDevice::Open() {
  if (device_ != nullptr) return true;
  nvml::Device device = nullptr;
  if (const nvml::Code code = api_.by_index(index_, &device); code != kSuccess) {
    fault_ = nvml::Describe(code);
    return false;
  }
  uuid_ = TextOf(api_.uuid, device);
  if (uuid_.empty()) {
    fault_ = "NVML gives no UUID for it";
    return false;
  }
  device_ = device;
  model_ = TextOf(api_.name, device);
  char version[nvml::kTextSize + 1] = {};
  if (api_.driver_version(version, nvml::kTextSize) == kSuccess) {
    slowdown_fields_ = nvml::SlowdownFields(version);
  }
  if (events_ != nullptr) xid_watch_ = api_.register_events(device, nvml::kXidEvent, events_);
  return true;
}

GpuRow NvmlDevice::NewRow(Sample& sample) const {
  GpuRow row;
  row.time_ns = internal::NowNs();
  row.vendor = "nvidia";
  row.via = "nvml";
  row.index = static_cast<std::int32_t>(index_);
  row.uuid = sample.Keep(uuid_);
  row.model = sample.Keep(model_);
  return row;
}

bool NvmlDevice::Check(nvml::Code code, std::string_view column, Sample& sample) {
  if (code == kSuccess) return true;
  sample.AddUnsupported(subject_, column, nvml::Describe(code));
  if (!nvml::IsUnsupported(code) && fault_.empty()) fault_ = nvml::Describe(code);
  return false;
}

nvml::Code NvmlDevice::ReadMemory(nvml::Device device, GpuRow& row) const {
  nvml::MemoryV2 newer;
  nvml::Code code = api_.memory_v2(device, &newer);
  nvml::Memory memory{newer.total, newer.free, newer.used};
  if (NeedsOlderCall(code)) code = api_.memory(device, &memory);
  if (code == kSuccess) {
    row.memory_used_bytes = static_cast<std::int64_t>(memory.used);
    row.memory_total_bytes = static_cast<std::int64_t>(memory.total);
  }
  return code;
}

bool NvmlDevice::ReadCard(Sample& sample) {
  const auto ok = [&](nvml::Code code, std::string_view column) {
    return Check(code, column, sample);
  };
  GpuRow row = NewRow(sample);
  if (nvml::Utilization busy{}; ok(api_.utilization(device_, &busy), "util_pct")) {
    row.util_pct = busy.gpu;
    row.memory_util_pct = busy.memory;
  }
  ok(ReadMemory(device_, row), "memory_used_bytes");
  if (unsigned mw = 0; ok(api_.power_mw(device_, &mw), "power_w")) row.power_w = mw / 1e3;
  if (std::uint64_t mj = 0; ok(api_.energy_mj(device_, &mj), "energy_j")) {
    row.energy_j = static_cast<double>(mj) / 1e3;
  }

  nvml::Temperature temperature;
  nvml::Code code = api_.temperature_v(device_, &temperature);
  if (NeedsOlderCall(code)) {
    unsigned celsius = 0;
    code = api_.temperature(device_, nvml::kGpuSensor, &celsius);
    temperature.celsius = static_cast<int>(celsius);
  }
  if (ok(code, "temperature_c")) row.temperature_c = temperature.celsius;

  if (unsigned mhz = 0; ok(api_.clock_mhz(device_, nvml::kSmClock, &mhz), "sm_clock_mhz")) {
    row.sm_clock_mhz = mhz;
  }
  if (unsigned mhz = 0; ok(api_.clock_mhz(device_, nvml::kMemoryClock, &mhz), "memory_clock_mhz")) {
    row.memory_clock_mhz = mhz;
  }
  if (std::uint64_t mask = 0; ok(api_.clock_reasons(device_, &mask), "throttle")) {
    row.throttle = sample.Keep(ThrottleNames(mask));
  }
  ReadFields(row, sample);
  if (xid_watch_ != kSuccess) sample.AddUnsupported(subject_, "xid", nvml::Describe(xid_watch_));
  row.xid = xid_;  // Alone it still makes a row: it tells why the card has stopped answering.

  if (!sample.AddGpu(row) && fault_.empty()) fault_ = "NVML gives no reading for it";
  row.xid = internal::kNull<std::int64_t>;
  return HasReading(row);
}

void NvmlDevice::ReadFields(GpuRow& row, Sample& sample) {
  std::vector<FieldValue> fields = {{nvml::kMemoryTemperature},
                                    {nvml::kCorrectedEccErrors},
                                    {nvml::kUncorrectedEccErrors},
                                    {nvml::kPowerCapNs}};
  for (const nvml::FieldId id : slowdown_fields_) fields.push_back({id});
  const nvml::Code code = api_.fields(device_, static_cast<int>(fields.size()), fields.data());
  for (FieldValue& field : fields) {
    if (code != kSuccess) field.code = code;
    if (field.code == nvml::kBadArgument) field.code = nvml::kFunctionNotFound;  // An unknown id.
  }
  FieldValue& heat = fields[0];
  if (heat.code == kSuccess && ValueOf(heat) == 0) heat.code = nvml::kNotSupported;
  if (Check(heat.code, "memory_temperature_c", sample)) {
    row.memory_temperature_c = static_cast<double>(ValueOf(heat));
  }
  Check(Sum({fields[1], fields[2]}, row.ecc_errors), "ecc_errors", sample);
  if (slowdown_fields_.empty()) {  // The power cap's time alone would pass a hot card as well.
    sample.AddUnsupported(subject_, "throttled_ns", "the driver's version is unknown");
  } else {
    fields.erase(fields.begin(), fields.begin() + 3);
    Check(Sum(fields, row.throttled_ns), "throttled_ns", sample);
  }
}

// Instances come and go while the card stays open, so they are listed each time.
void NvmlDevice::ReadInstances(Sample& sample) {
  unsigned mode = 0;
  unsigned pending = 0;
  unsigned slots = 0;
  if (api_.mig_mode(device_, &mode, &pending) != kSuccess || mode != nvml::kMigEnabled ||
      !Check(api_.mig_slots(device_, &slots), "MIG instances", sample)) {
    return;
  }
  for (unsigned slot = 0; slot < slots; ++slot) {
    nvml::Device instance = nullptr;
    const nvml::Code code = api_.mig_by_index(device_, slot, &instance);
    const std::string what = Format("MIG instance {}", slot);
    if (code == nvml::kNotFound || !Check(code, what, sample)) continue;
    GpuRow row = NewRow(sample);
    row.partition = sample.Keep(TextOf(api_.uuid, instance));
    if (IsNull(row.partition)) row.partition = sample.Keep(std::to_string(slot));
    if (Check(ReadMemory(instance, row), what, sample)) sample.AddGpu(row);
  }
}

}  // namespace rankscope::monitor
