#pragma once

// The part of a thread's ring that a scope's inline code writes. Programs are built with it, so its
// layout and the records' are fixed for as long as the symbol `rankscope_cursor_1` is exported.

#include <cstdint>

namespace rankscope::detail {

struct Cursor {
  std::uintptr_t origin = 0;  ///< Where position 0 would be. A position is 16 bytes.
  std::uint64_t claimed = 0;
  /// How far the owner may claim; atomic. Zero sends the next claim down the slow path, which is
  /// how a new context, a new Recorder, NVTX and a slow clock get attention without a test of their
  /// own.
  std::uint64_t limit = 0;
  std::uint64_t head = 0;              ///< How far it has written; atomic.
  const unsigned* uncaught = nullptr;  ///< The owner's count of uncaught exceptions.
};

inline constexpr std::uint64_t kEndRecord = 7;

#if defined(__x86_64__) && defined(__LP64__) && !defined(__CUDACC__) && !defined(__HIP__)
#define RANKSCOPE_INLINE_SCOPES

/// Never null. In assembly, since a compiler may keep a thread-local's address across a point where
/// a coroutine or fibre moves to another thread.
[[gnu::always_inline]] inline Cursor* OwnCursor() noexcept {
  std::uintptr_t offset;
  __asm__(
      "{movq rankscope_cursor_1@gottpoff(%%rip), %0|mov %0, [rip + rankscope_cursor_1@gottpoff]}"
      : "=r"(offset));
  Cursor* cursor;
  __asm__ volatile("{movq %%fs:(%1), %0|mov %0, fs:[%1]}" : "=r"(cursor) : "r"(offset) : "memory");
  return cursor;
}

/// Writes a record of one claimed slot, and returns its position.
[[gnu::always_inline]] inline std::uint64_t Stamp(Cursor& cursor, std::uint64_t bits,
                                                  bool prefetch) noexcept {
  const std::uint64_t position = __atomic_load_n(&cursor.head, __ATOMIC_RELAXED);
  auto* slot = reinterpret_cast<std::uint64_t*>(cursor.origin + 16 * position);
  if (prefetch) __asm__("{prefetchw 1024(%0)|prefetchw [%0 + 1024]}" : : "r"(slot));
  slot[1] = bits | std::uint64_t{*cursor.uncaught} << 48;
  slot[0] = __builtin_ia32_rdtsc();
  __atomic_store_n(&cursor.head, position + 1, __ATOMIC_RELEASE);
  return position;
}
#endif

}  // namespace rankscope::detail
