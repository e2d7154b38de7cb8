#include "record/nvtx.h"

#include "record/switches.h"

#ifdef RANKSCOPE_HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace rankscope::internal {

bool NvtxOn() noexcept { return switches.nvtx.load(std::memory_order_relaxed); }

void NvtxPush(Name name) noexcept { NvtxPushText(name.text().data()); }

#ifdef RANKSCOPE_HAVE_NVTX

namespace {

nvtxDomainHandle_t Domain() noexcept {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("rankscope");
  return domain;
}

}  // namespace

bool NvtxBuilt() noexcept { return true; }

void NvtxPushText(const char* text) noexcept {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = text;
  nvtxDomainRangePushEx(Domain(), &attributes);
}

void NvtxPop() noexcept { nvtxDomainRangePop(Domain()); }

#else

// A Recorder refuses to switch NVTX on in this build, so nothing calls the other two.
bool NvtxBuilt() noexcept { return false; }
void NvtxPushText(const char*) noexcept {}
void NvtxPop() noexcept {}

#endif

}  // namespace rankscope::internal
