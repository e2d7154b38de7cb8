#pragma once

// The black box: memory in a file that outlives the process, for all that recording threads write.
// A process has one if RANKSCOPE_BLACK_BOX names a keeper's folder when it first needs the memory.
// Nothing here locks, and whatever is listed is whole at every instruction.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>

#include "record/drops.h"

namespace rankscope::internal {

using DropCounters = std::array<std::atomic<std::uint64_t>, kDropNames.size()>;

enum class Boxed : std::uint32_t {
  kNothing,
  kName,  ///< The tag is the name's id, as for the three cells.
  kCounter,
  kGauge,
  kWait,
  kCall,
  kOperation,
  kCommunicator,
  kRing,
  kPool,  ///< The tag is its index.
};

/// The start of the file.
struct BoxHead {
  struct Entry {
    std::atomic<Boxed> kind;  ///< Written last.
    std::uint32_t tag;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  std::atomic<std::uint64_t> recorders;  ///< How many have started.
  std::atomic<std::int64_t> exit_ns;     ///< When `exit` began, if it has.
  std::atomic<std::int32_t> exit_code;
  std::atomic<bool> overflowed;  ///< Something is not in the box.
  std::atomic<std::uint32_t> listed;
  alignas(64) DropCounters drops;
  std::array<Entry, 1 << 18> entries;
};

/// The keeper's socket. Empty if no folder is named.
std::string KeeperSocket();

/// Null if the process has none.
BoxHead* Box() noexcept;

/// The box's descriptor, or -1 if there is none or the host has closed it.
int BoxFile() noexcept;

/// Zeros, aligned to 128 bytes if there are as many. They are never freed. Null without a box, or
/// without room in it. The child of a fork finds zeros again, and nothing listed.
void* TakeFromBox(std::size_t bytes) noexcept;

/// More of the file, mapped apart and listed as a pool. Null if that fails. One caller at a time.
char* AddPoolToBox(std::uint32_t index, std::size_t bytes) noexcept;

bool InBox(const void* memory) noexcept;

/// Lets recovery find `memory`, if that is in the box.
void ListInBox(Boxed kind, std::uint32_t tag, const void* memory, std::size_t bytes) noexcept;

/// In the box if possible, else on the heap, else null.
template <typename T>
T* NewBoxed() noexcept {
  void* memory = TakeFromBox(sizeof(T));
  return memory != nullptr ? new (memory) T : new (std::nothrow) T;
}

/// In the child of a fork: puts a new box where the parent's was. False if that had none.
bool ReplaceBox() noexcept;

}  // namespace rankscope::internal
