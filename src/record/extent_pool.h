#pragma once

// The memory that all rings share. It is handed out in runs of pages, the lowest first, so that
// only as much is ever touched as was needed at one time. Taking and giving are lock-free.

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "record/ring.h"

namespace rankscope::internal {

/// A run of pages that holds a stretch of one ring. Its slots follow it.
struct alignas(32) Extent {
  static constexpr std::uint32_t kMostPages = 64;

  /// Where position 0 would be.
  std::uintptr_t origin() const noexcept {
    return reinterpret_cast<std::uintptr_t>(this + 1) - start * sizeof(Slot);
  }

  std::uint64_t start;
  std::atomic<std::uint64_t> end;  ///< The position at which `next` goes on; else the highest.
  ExtentId next;
  std::uint32_t pages;
};

/// For a new Recorder: rings may have `bytes` between them. More is set aside for those that ask
/// for little, so that busy threads cannot starve the others. Only a larger size makes a new pool.
void SizePool(std::size_t bytes) noexcept;

/// Zero if there is no room. `modest` says that the ring holds little.
ExtentId TakeExtent(std::uint32_t pages, bool modest) noexcept;
void GiveExtent(ExtentId id) noexcept;
Extent& ExtentAt(ExtentId id) noexcept;

std::size_t PoolBytes() noexcept;

/// Whether less than a quarter of it is taken.
bool PoolIsIdle() noexcept;

/// Whether all pools are in the black box.
bool PoolIsBoxed() noexcept;

/// Shipper only. Once the pool is in real use, asks for its next pages ahead of the rings' owners,
/// so that they take no page fault for them.
void PopulatePool() noexcept;

/// In the child of a fork.
void ForgetPools() noexcept;

/// For recovery: a dead process's pool, to read from.
void RevivePool(std::uint32_t index, char* memory) noexcept;

}  // namespace rankscope::internal
