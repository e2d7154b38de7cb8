#pragma once

#include <atomic>
#include <cstdint>

namespace rankscope::internal {

/// Differs between a process and the child of its fork.
std::uint32_t ForkGeneration() noexcept;

/// A global that is made on first use and never destroyed, so it works in static constructors and
/// destructors. The child of a fork gets a new one, since the parent's may be locked or torn.
template <typename T>
class ProcessLocal {
 public:
  T& Get() {
    Holder* holder = holder_.load(std::memory_order_acquire);
    if (holder == nullptr || holder->generation != ForkGeneration()) {
      auto* fresh = new Holder{{}, ForkGeneration(), holder};
      if (holder_.compare_exchange_strong(holder, fresh, std::memory_order_acq_rel)) {
        return fresh->value;
      }
      delete fresh;
    }
    return holder->value;
  }

 private:
  struct Holder {
    T value;
    std::uint32_t generation;
    Holder* parents;  // Keeps it reachable, for leak checkers.
  };
  std::atomic<Holder*> holder_{nullptr};
};

}  // namespace rankscope::internal
