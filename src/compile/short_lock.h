#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace rankscope::internal {

/// A lock for sections of some tens of nanoseconds. It costs one atomic exchange, where a mutex
/// costs two and two calls.
class ShortLock {
 public:
  /// Promises that two threads will never take it at once, which makes it free.
  void Waive() noexcept { needed_ = false; }

  void lock() noexcept {
    if (needed_ && held_.exchange(true, std::memory_order_acquire)) Wait();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void Wait() noexcept {
    constexpr int kSpins = 1000;
    do {
      for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
        // The holder has lost its core. Sleeping, unlike yielding, lets it run at any priority.
        if (spins >= kSpins) std::this_thread::sleep_for(std::chrono::microseconds(1));
      }
    } while (held_.exchange(true, std::memory_order_acquire));
  }

  std::atomic<bool> held_{false};
  bool needed_ = true;
};

}  // namespace rankscope::internal
