#include "gpu/nccl_plugin.h"

#include <dlfcn.h>

#include <utility>

#include "gpu/driver.h"
#include "rankscope/detail/nccl_plugin.h"

#define RANKSCOPE_FIND(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace rankscope::internal::gpu {

bool PluginHandover::Before(ncclComm_t handle, const Communicator& comm) noexcept try {
  // NCCL tells a plugin nothing of a communicator of one, and has loaded it once a larger is ready.
  int ordinal = 0;
  if (!asked_ && comm.size() > 1 && handle != nullptr &&
      ncclCommCuDevice(handle, &ordinal) == ncclSuccess) {
    asked_ = true;
    void* plugin = dlopen("libnccl-profiler-rankscope.so", RTLD_LAZY | RTLD_NOLOAD);
    dlerror();
    if (plugin != nullptr && RANKSCOPE_FIND(plugin, rankscope_nccl_attached)() != 0) {
      announce_ = RANKSCOPE_FIND(plugin, rankscope_nccl_announce);
      aborting_ = RANKSCOPE_FIND(plugin, rankscope_nccl_aborting);
      names_ = RANKSCOPE_FIND(plugin, rankscope_nccl_describe)(
          label_.c_str(), comm.rank(), comm.size(), members_.empty() ? nullptr : members_.data(),
          UuidOfOrdinal(ordinal).c_str());
    }
  }
  if (names_ != 0) announce_(names_);
  return names_ != 0;
} catch (const std::bad_alloc&) {
  return false;
}

void PluginHandover::After() const noexcept { announce_(0); }

void PluginHandover::Aborting() const noexcept {
  if (names_ != 0) aborting_(names_);
}

}  // namespace rankscope::internal::gpu
