#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/sample.h"
#include "monitor/sources/backoff.h"
#include "monitor/sources/nvml_api.h"

namespace rankscope::monitor {

/// One card as NVML shows it: a row for the card, and one for each of its MIG instances.
class NvmlDevice {
 public:
  /// `api` and `events` must outlive this.
  NvmlDevice(const nvml::Api& api, nvml::EventSet events, unsigned index);

  void Read(Sample& sample);

  /// Keeps the code if the event is this card's.
  void Take(const nvml::Event& event);

  /// Why the card, or a part of it, could not be read last time. Empty if all is well.
  const std::string& fault() const { return fault_; }

 private:
  bool Open();
  bool ReadCard(Sample& sample);
  void ReadFields(GpuRow& row, Sample& sample);
  void ReadInstances(Sample& sample);
  nvml::Code ReadMemory(nvml::Device device, GpuRow& row) const;
  GpuRow NewRow(Sample& sample) const;

  /// True on success; otherwise notes why `column` is empty.
  bool Check(nvml::Code code, std::string_view column, Sample& sample);

  const nvml::Api& api_;
  nvml::EventSet events_;
  unsigned index_;
  std::string subject_;
  nvml::Device device_ = nullptr;
  std::string uuid_;
  std::string model_;
  std::vector<nvml::FieldId> slowdown_fields_;
  nvml::Code xid_watch_ = nvml::kNotSupported;
  std::int64_t xid_ = internal::kNull<std::int64_t>;
  std::string fault_;
  Backoff retry_;
};

}  // namespace rankscope::monitor
