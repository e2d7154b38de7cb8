#pragma once

#include <cstdint>

namespace rankscope::internal {

/// Tells one thread's polling loops, which are waiting, from work that tests a call now and then.
///
/// The time between two polls is waiting unless the thread computed in it. So a loop that sleeps,
/// yields or is preempted still waits.
class Polling {
 public:
  /// Longer than a test with a short sleep takes, and shorter than work worth overlapping.
  static constexpr std::int64_t kWorkNs = 25'000;

  /// A test begins. Returns the time since the one before if that was waiting, else 0.
  std::int64_t Poll(std::int64_t now_ns) noexcept;

  /// The loop is over for a call whose first poll came at `mark`. Returns the waiting since then
  /// that no earlier call was given. Calls that end together each get the same. Unless a test has
  /// ended the loop, it was over at its last poll.
  std::int64_t Collect(std::int64_t now_ns, std::int64_t mark, bool by_test = true) noexcept;

  /// The thread has finished something, so what follows is a new wait.
  void Interrupt() noexcept { looping_ = false; }

  std::int64_t mark() const noexcept { return waited_ns_; }

  /// Since when the thread has done nothing but poll.
  std::int64_t since_ns() const noexcept { return since_ns_; }

 private:
  bool Computed(std::int64_t now_ns) noexcept;

  std::int64_t waited_ns_ = 0;  // In all.
  std::int64_t given_from_ns_ = 0;
  std::int64_t given_to_ns_ = 0;  // The part of that which was collected last.
  std::int64_t since_ns_ = 0;
  std::int64_t last_ns_ = 0;
  std::int64_t cpu_ns_ = 0;  // The thread's CPU time, had it only polled since it was read; or 0.
  std::int64_t cpu_read_ns_ = 0;
  std::int64_t slack_ns_ = 0;  // The CPU time that the loop may still use between polls.
  bool looping_ = false;
};

}  // namespace rankscope::internal
