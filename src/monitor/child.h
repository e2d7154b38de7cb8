#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <string>
#include <vector>

namespace rankscope::monitor {

/// Starts the user's command, found on the PATH, with the given signal mask and this process's
/// files and process group. `variable`, unless empty, is a `NAME=value` to set for it.
/// Throws std::system_error.
pid_t StartCommand(const std::vector<std::string>& command, const std::string& variable,
                   const sigset_t& mask);

struct Captured {
  std::string output;  ///< stdout and stderr together.
  int status = 0;      ///< As from waitpid.
  bool killed = false;
};

/// Runs a helper to its end. After `timeout`, 1 MiB of output or `cancel`, it is killed with all
/// that it started. This returns only once it is gone, however long a sick driver makes that
/// take, so helpers cannot pile up. Throws std::system_error if it cannot be started.
Captured Capture(const std::vector<std::string>& command, std::chrono::milliseconds timeout,
                 const std::atomic<bool>& cancel);

}  // namespace rankscope::monitor
