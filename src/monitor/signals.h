#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>

namespace rankscope::monitor {

/// Blocks the signals that the monitor acts on, so that one loop can take them in turn.
/// Make it before any thread.
class Signals {
 public:
  Signals();

  std::optional<siginfo_t> Next(std::chrono::milliseconds timeout) const;

  /// The mask that this process was started with.
  const sigset_t& original_mask() const { return original_; }

 private:
  sigset_t awaited_;
  sigset_t original_;
};

/// False for SIGUSR1 and SIGUSR2, which schedulers send to a whole job when its time runs low.
bool MeansStop(const siginfo_t& signal);

/// Sends the signal on, unless it is not meant for the command or has reached it already.
void PassOn(const siginfo_t& signal, pid_t command);

/// Ends this process as if `signal` had killed it, without a core file.
[[noreturn]] void DieBy(int signal);

}  // namespace rankscope::monitor
