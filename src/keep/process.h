#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "base/mapping.h"
#include "ship/journal.h"

namespace rankscope::internal {

/// Learns how a process ends, though it is no child of this one.
class WatchedProcess {
 public:
  /// Either may be missing: `pid` is 0 for a process outside this one's namespace.
  WatchedProcess(pid_t pid, Descriptor pidfd);

  /// Whether it has ended by then.
  bool AwaitEnd(std::chrono::milliseconds timeout);

  /// Whether it is known to run on, and not just to be slow to go.
  bool Lives();

  /// Fills in `exit_code` or `signal`, if either is known.
  void Describe(Ending& ending);

 private:
  enum class Phase { kUnknown, kRunning, kExiting, kZombie };

  /// Before Linux 6.15 only /proc has the status, and only until the parent takes it.
  Phase Look();

  pid_t pid_;
  Descriptor pidfd_;
  Descriptor stat_;
  std::optional<int> status_;  // As from waitpid.
};

}  // namespace rankscope::internal
