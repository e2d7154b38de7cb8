#include "base/fork.h"

#include <pthread.h>

namespace rankscope::internal {
namespace {

std::atomic<std::uint32_t> generation{0};

// The earliest priority, so that the child's other handlers see the new generation.
__attribute__((constructor(101))) void CountForks() {
  pthread_atfork(nullptr, nullptr, [] { generation.fetch_add(1, std::memory_order_relaxed); });
}

}  // namespace

std::uint32_t ForkGeneration() noexcept { return generation.load(std::memory_order_relaxed); }

}  // namespace rankscope::internal
