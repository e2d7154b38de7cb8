#include "core/fork.h"

#include <pthread.h>

#include "core/cells.h"
#include "core/extension.h"
#include "core/operation_table.h"
#include "core/ring_pool.h"
#include "core/switches.h"

namespace rankscope::internal {
namespace {

std::atomic<std::uint32_t> generation{0};

// Nothing is locked before the fork, so the parent never waits. The child lets go of all that is
// the parent's without touching its threads, sockets or locks.
void InChild() {
  generation.fetch_add(1, std::memory_order_relaxed);
  SwitchAllOff();
  ForgetRings();
  ForgetOpenOperations();
  ResetCounts();
  ForEachExtension([](Extension& extension) { extension.AfterFork(); });
}

__attribute__((constructor(101))) void WatchForks() { pthread_atfork(nullptr, nullptr, InChild); }

}  // namespace

std::uint32_t ForkGeneration() noexcept { return generation.load(std::memory_order_relaxed); }

}  // namespace rankscope::internal
