#pragma once

#include "rankscope/export.h"
#include "rankscope/name.h"

namespace rankscope::internal {

/// Whether this build has NVTX.
bool NvtxBuilt() noexcept;

/// True while a Recorder with Config::nvtx is active. Push and pop only then.
RANKSCOPE_API bool NvtxOn() noexcept;

/// A range of this thread, in the domain "rankscope".
void NvtxPushText(const char* text) noexcept;
RANKSCOPE_API void NvtxPush(Name name) noexcept;
RANKSCOPE_API void NvtxPop() noexcept;

}  // namespace rankscope::internal
