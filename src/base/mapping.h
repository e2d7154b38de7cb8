#pragma once

#include <unistd.h>

#include <cstddef>
#include <utility>

#include "base/fork.h"

namespace rankscope::internal {

inline constexpr std::size_t kPageBytes = 4096;

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

/// A file of zeros that lives in memory and has no name. It takes no room in any file system, so
/// touching its pages cannot raise SIGBUS. Empty, with errno set, where that cannot be promised.
Descriptor MakeMemoryFile(std::size_t bytes) noexcept;

/// False, with errno set, and never SIGXFSZ, if it may not be that large.
bool GrowMemoryFile(int file, std::size_t bytes) noexcept;

/// Maps part of `file`, or zeros of the process's own for -1. Pages cost memory only once they are
/// touched. With `place`, it replaces what is there. Null if it fails.
char* MapMemory(int file, std::size_t offset, std::size_t bytes, void* place = nullptr) noexcept;

/// Owns what MapMemory returned. The child of a fork does not get the memory.
class Mapping {
 public:
  /// Throws std::system_error.
  Mapping(int file, std::size_t bytes);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  char* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

 private:
  char* data_;
  std::size_t size_;
  std::uint32_t fork_generation_ = ForkGeneration();
};

/// Gives pages of MapMemory back to the system.
void DiscardPages(char* start, std::size_t bytes) noexcept;

}  // namespace rankscope::internal
