#pragma once

#include <csignal>
#include <functional>
#include <thread>

#include "rankscope/export.h"

namespace rankscope::internal {

/// Blocks every signal on this thread while it lives. Threads started meanwhile keep that mask.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept;
  ~SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

/// Call before starting a thread or setting a handler: a plugin that holds the static library must
/// not be unloaded under them. Only the first call does anything.
void KeepThisCodeLoaded() noexcept;

/// Starts a named thread with all signals blocked, so that the host's never land on it. Threads
/// that it starts in turn inherit the mask. Throws std::system_error.
RANKSCOPE_API std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace rankscope::internal
