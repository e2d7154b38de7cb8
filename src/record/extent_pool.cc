#include "record/extent_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/mapping.h"
#include "record/box.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kReserveBytes = std::size_t{16} << 20;  // A page for each possible ring.
constexpr std::uint32_t kPageBits = 24;                       // An id's low bits; then its pool.
constexpr std::uint32_t kPagesInWord = 64;

struct Pool {
  bool Take(std::uint32_t word, std::uint32_t count, std::uint32_t& page) noexcept {
    std::uint64_t bits = taken[word].load(std::memory_order_relaxed);
    while (true) {
      std::uint64_t starts = ~bits;
      for (std::uint32_t i = 1; i < count && starts != 0; ++i) starts &= ~bits >> i;
      if (starts == 0) return false;
      page = word * kPagesInWord + __builtin_ctzll(starts);
      // Acquire: the reader is done with what was there.
      if (taken[word].compare_exchange_weak(bits, bits | Mask(page, count),
                                            std::memory_order_acquire, std::memory_order_relaxed)) {
        return true;
      }
    }
  }

  static std::uint64_t Mask(std::uint32_t page, std::uint32_t count) noexcept {
    return ~std::uint64_t{0} >> (kPagesInWord - count) << page % kPagesInWord;
  }

  char* memory;
  std::atomic<std::uint64_t>* taken;  // A bit for each page.
  std::uint32_t pages;
  std::uint32_t common_pages;  // Those that are not set aside.
  std::uint32_t populated;
  bool boxed;
  // These three are only guides, so races do no harm.
  alignas(64) std::atomic<std::uint32_t> used;
  std::atomic<std::uint32_t> first_word;  // The words before it were full.
  std::atomic<std::uint32_t> highest;
};

// Index 0 is no pool. Sizes are powers of two, so there are few. The last is taken from.
std::array<Pool, 16> pools;
std::atomic<std::uint32_t> last_pool{0};

Pool& LastPool() noexcept { return pools[last_pool.load(std::memory_order_acquire)]; }

std::uint32_t PageOf(ExtentId id) noexcept { return id & ((1U << kPageBits) - 1); }

}  // namespace

void SizePool(std::size_t bytes) noexcept {
  const std::uint32_t index = last_pool.load() + 1;
  if (bytes <= PoolBytes() || index == pools.size()) return;
  const std::size_t all = bytes + kReserveBytes;
  Pool& pool = pools[index];
  pool.pages = static_cast<std::uint32_t>(all / kPageBytes);
  pool.taken = static_cast<std::atomic<std::uint64_t>*>(std::calloc(pool.pages / 8, 1));
  if (pool.taken == nullptr) return;
  pool.memory = AddPoolToBox(index, all);
  pool.boxed = pool.memory != nullptr;
  if (!pool.boxed) pool.memory = MapMemory(-1, 0, all);
  if (pool.memory == nullptr) return std::free(pool.taken);
  pool.common_pages = static_cast<std::uint32_t>(bytes / kPageBytes);
  pool.populated = pool.used = pool.first_word = pool.highest = 0;
  last_pool.store(index, std::memory_order_release);
}

ExtentId TakeExtent(std::uint32_t pages, bool modest) noexcept {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::uint32_t index = last_pool.load(std::memory_order_acquire);
  Pool& pool = pools[index];
  if (pool.used.load(kRelaxed) + pages > (modest ? pool.pages : pool.common_pages)) return 0;
  const std::uint32_t words = pool.pages / kPagesInWord;
  std::uint32_t word = pool.first_word.load(kRelaxed);
  for (std::uint32_t tried = 0, page = 0; tried < words; ++tried, word = (word + 1) % words) {
    if (!pool.Take(word, pages, page)) continue;
    pool.used.fetch_add(pages, kRelaxed);
    if (tried != 0) pool.first_word.store(word, kRelaxed);
    if (page > pool.highest.load(kRelaxed)) pool.highest.store(page, kRelaxed);
    const ExtentId id = index << kPageBits | page;
    ExtentAt(id).pages = pages;
    return id;
  }
  return 0;
}

void GiveExtent(ExtentId id) noexcept {
  Pool& pool = pools[id >> kPageBits];
  const std::uint32_t pages = ExtentAt(id).pages;
  const std::uint32_t word = PageOf(id) / kPagesInWord;
  pool.taken[word].fetch_and(~Pool::Mask(PageOf(id), pages), std::memory_order_release);
  pool.used.fetch_sub(pages, std::memory_order_relaxed);
  if (word < pool.first_word.load(std::memory_order_relaxed)) {
    pool.first_word.store(word, std::memory_order_relaxed);
  }
}

Extent& ExtentAt(ExtentId id) noexcept {
  return *reinterpret_cast<Extent*>(pools[id >> kPageBits].memory + PageOf(id) * kPageBytes);
}

std::size_t PoolBytes() noexcept { return LastPool().common_pages * kPageBytes; }

bool PoolIsIdle() noexcept {
  return LastPool().used.load(std::memory_order_relaxed) < LastPool().common_pages / 4;
}

bool PoolIsBoxed() noexcept {
  return std::all_of(&pools[1], &LastPool() + 1, [](const Pool& pool) { return pool.boxed; });
}

void PopulatePool() noexcept {
  constexpr std::uint32_t kBusyPages = 32;
  constexpr std::uint32_t kAheadPages = 256;  // More would hold up the drain.
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE. Kernels before 5.14 just refuse it.
  Pool& pool = LastPool();
  const std::uint32_t highest = pool.highest.load(std::memory_order_relaxed);
  if (highest < kBusyPages || pool.populated > highest + kAheadPages / 2) return;
  const std::uint32_t first = highest / 16 * 16;  // The kernel's pages may be 16 of ours.
  pool.populated = first + kAheadPages;
  if (pool.populated > pool.common_pages) return;
  madvise(pool.memory + first * kPageBytes, kAheadPages * kPageBytes, kPopulateWrite);
}

void ForgetPools() noexcept {
  for (std::uint32_t index = last_pool.exchange(0); index > 0; --index) {
    munmap(pools[index].memory, pools[index].pages * kPageBytes);
    std::free(pools[index].taken);
  }
}

void RevivePool(std::uint32_t index, char* memory) noexcept {
  if (index < pools.size()) pools[index].memory = memory;
}

}  // namespace rankscope::internal
