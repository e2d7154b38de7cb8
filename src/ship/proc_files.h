#pragma once

// What the kernel tells any process about its own threads.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/format.h"

namespace rankscope::internal {

/// The start of /proc/self/task/THREAD/NAME. Empty if it cannot be read.
inline std::string ReadThreadFile(std::int32_t thread, const char* name) {
  const std::string path = Format("/proc/self/task/{}/{}", thread, name);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  std::array<char, 256> text{};
  const ssize_t size = read(descriptor, text.data(), text.size());
  close(descriptor);
  return {text.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

inline std::optional<std::int64_t> ReadClockNs(clockid_t clock) noexcept {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) return std::nullopt;
  return time.tv_sec * kSecondNs + time.tv_nsec;
}

/// How long a thread of this process has run. Nothing if it is gone.
inline std::optional<std::int64_t> ThreadCpuNs(std::int32_t thread) noexcept {
  // The id that pthread_getcpuclockid makes, which needs a handle that may dangle.
  return ReadClockNs(static_cast<clockid_t>(~static_cast<std::uint32_t>(thread) << 3 | 6));
}

}  // namespace rankscope::internal
