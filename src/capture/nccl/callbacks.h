#pragma once

// NCCL's callbacks for events. None locks, waits or allocates.

#include <atomic>
#include <cstdint>

#include "capture/nccl/abi.h"
#include "capture/nccl/tracker.h"

namespace rankscope::nccl_plugin {

/// Every callback's result: NCCL miscounts the users of a plugin whose init fails.
inline constexpr int kSuccess = 0;

extern std::atomic<Tracker*> current_tracker;
extern std::atomic<const std::int64_t*> followed_step;

void* ContextOf(const Tracker& tracker, std::uint32_t seat) noexcept;

/// As rankscope_nccl_announce.
void Announce(std::uint32_t names) noexcept;

/// In the child of a fork.
void ForgetThread() noexcept;

template <int kVersion>
int StartEvent(void* context, void** handle, const profiler::Descriptor* event) noexcept;
int StopEvent(void* given) noexcept;
int RecordEventState(void* given, int state, const profiler::StateArgument* argument) noexcept;
int Finalize(void* given) noexcept;

}  // namespace rankscope::nccl_plugin
