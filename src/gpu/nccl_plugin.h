#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rankscope/collective.h"

namespace rankscope::internal::gpu {

/// Where NCCL has loaded our profiler plugin, that records a nccl::Comm's calls, under its names.
/// So each call is one row, and matches the calls of ranks that use NCCL directly.
class PluginHandover {
 public:
  PluginHandover(std::string_view label, std::vector<int> members)
      : label_(label), members_(std::move(members)) {}

  /// If the plugin takes this thread's next call. Then After must follow that call.
  bool Before(ncclComm_t handle, const Communicator& comm) noexcept;
  void After() const noexcept;

  void Aborting() const noexcept;

 private:
  std::string label_;
  std::vector<int> members_;
  bool asked_ = false;
  std::atomic<std::uint32_t> names_{0};  ///< Abort may come from another thread.
  void (*announce_)(std::uint32_t) = nullptr;
  void (*aborting_)(std::uint32_t) = nullptr;
};

}  // namespace rankscope::internal::gpu
