#pragma once

#include <unistd.h>

#include <chrono>
#include <optional>
#include <string>

namespace reshard {

/// Trouble to inject, so that there is something to diagnose.
struct Faults {
  std::optional<int> slow_rank;
  std::chrono::milliseconds slow_by{0};
  std::optional<int> hang_rank;
  std::optional<std::string> hang_pass;
};

/// Sleeps until the process is killed.
[[noreturn]] inline void Hang() {
  for (;;) pause();
}

}  // namespace reshard
