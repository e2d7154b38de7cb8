#pragma once

#include <sys/types.h>

#include <string>

#include "monitor/file.h"

namespace rankscope::monitor {

/// Provides the black box's folder. A process in a session of its own serves it, and so outlasts a
/// launcher that kills the monitor with its command.
/// Make it before any thread. If it fails there is only a warning.
class Keeper {
 public:
  /// The new process closes `ready_fd`.
  explicit Keeper(int ready_fd);

  /// Waits until what the dead have left is delivered, and the folder is gone.
  ~Keeper();

  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  /// `NAME=folder` for the command's environment. Empty if there is no folder.
  const std::string& variable() const { return variable_; }

 private:
  std::string variable_;
  pid_t pid_ = -1;
  Descriptor lifeline_;  // It stops when this closes.
};

}  // namespace rankscope::monitor
