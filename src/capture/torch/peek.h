#pragma once

// Reads this process's memory through the kernel, so that a wrong address cannot fault.

#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>

namespace rankscope::capture {

using Word = std::uintptr_t;

/// What cannot be read is left as it was.
inline bool Copy(Word address, void* out, std::size_t size) noexcept {
  const iovec to{out, size};
  const iovec from{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == static_cast<ssize_t>(size);
}

/// Zero where nothing can be read.
template <typename T = Word>
T Peek(Word address) noexcept {
  T value{};
  Copy(address, &value, sizeof(value));
  return value;
}

}  // namespace rankscope::capture
