#pragma once

#include <algorithm>
#include <cstdint>

namespace rankscope::nccl_plugin {

/// Puts a GPU's clock on the host's with no call into CUDA. A stamp is heard after it was made,
/// and made after its call was enqueued, so each bounds the offset on both sides.
class GpuClock {
 public:
  void Heard(std::uint64_t gpu_ns, std::int64_t heard_ns, std::int64_t enqueue_ns);
  std::int64_t ToHost(std::uint64_t gpu_ns) const {
    return static_cast<std::int64_t>(gpu_ns + offset_ns_);
  }

 private:
  std::uint64_t offset_ns_ = 0;  // It wraps, so that no stamp can overflow it.
  std::int64_t heard_ns_ = 0;
};

inline void GpuClock::Heard(std::uint64_t gpu_ns, std::int64_t heard_ns, std::int64_t enqueue_ns) {
  // The least delay is the best guess. It is let go of at 200 ppm, since the two clocks drift.
  constexpr std::int64_t kDriftOneIn = 5000;
  offset_ns_ +=
      static_cast<std::uint64_t>(std::max<std::int64_t>(heard_ns - heard_ns_, 0)) / kDriftOneIn;
  if (heard_ns_ == 0 || ToHost(gpu_ns) > heard_ns || ToHost(gpu_ns) < enqueue_ns) {
    offset_ns_ = static_cast<std::uint64_t>(heard_ns) - gpu_ns;
  }
  heard_ns_ = heard_ns;
}

}  // namespace rankscope::nccl_plugin
