#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/sample.h"
#include "monitor/sources/backoff.h"
#include "monitor/sources/nvidia_smi.h"
#include "monitor/sources/nvml_api.h"
#include "monitor/sources/nvml_device.h"

namespace rankscope::monitor {

/// Reads NVIDIA GPUs through NVML, or through nvidia-smi for as long as NVML shows none.
/// NVML is not shut down at the end: on a sick driver that could hold up the exit.
class NvidiaSource : public Source {
 public:
  void Read(Sample& sample) override;
  void Cancel() override { smi_.Cancel(); }

 private:
  /// Gives the reason for a failure.
  std::string OpenNvml();
  void CloseNvml();
  void ReadNvml(Sample& sample);
  void ReadSmi(Sample& sample);

  std::optional<nvml::Api> api_;
  bool initialised_ = false;
  nvml::EventSet events_ = nullptr;
  std::vector<NvmlDevice> devices_;
  std::string nvml_problem_;
  Backoff nvml_retry_;

  NvidiaSmi smi_;
  std::string smi_problem_;
  Backoff smi_retry_;
};

}  // namespace rankscope::monitor
