#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "monitor/sample.h"

namespace rankscope::monitor {

/// Reads AMD GPUs through the amdgpu driver's sysfs, with no need of ROCm.
class AmdgpuSource : public Source {
 public:
  explicit AmdgpuSource(const std::string& sysfs) : drm_(sysfs + "/class/drm") {}

  void Read(Sample& sample) override;

  struct Card {
    std::string device;  ///< Its folder.
    std::string hwmon;
    std::string id;
    std::string serial;  ///< The board's, which may carry two GPUs.
    std::string model;
    std::string temperature;  ///< File names in `hwmon`.
    std::string memory_temperature;
  };

 private:
  std::string drm_;
  std::vector<Card> cards_;
  std::int64_t next_search_ns_ = 0;
};

}  // namespace rankscope::monitor
