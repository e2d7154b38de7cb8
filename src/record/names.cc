// The name table is insert-only and takes no lock, so a look-up never waits and a fork at any
// moment leaves it usable.

#include "record/names.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <functional>

#include "base/text.h"
#include "rankscope/name.h"
#include "record/box.h"

namespace rankscope {
namespace internal {
namespace {

constexpr std::uint32_t kOverflowId = 1;
constexpr std::size_t kBuckets = 2 * kMaxNames;

struct Entry {
  const char* data;
  std::size_t size;
};

// An entry is written before its id is stored in a bucket, and read only by those who have the id.
std::array<Entry, kNameIdLimit> entries;
std::array<std::atomic<std::uint32_t>, kBuckets> buckets;
std::atomic<std::uint32_t> next_id{kOverflowId + 1};
std::atomic<std::uint64_t> overflows{0};
std::atomic<std::size_t> text_bytes{0};

void BoxName(std::uint32_t id) noexcept {
  const Entry& entry = entries[id];
  if (void* copy = TakeFromBox(entry.size + 1)) {
    std::memcpy(copy, entry.data, entry.size);
    ListInBox(Boxed::kName, id, copy, entry.size);
  }
}

/// Zero when there is no id or memory left.
std::uint32_t NewEntry(std::string_view text) noexcept {
  std::uint32_t id = next_id.load(std::memory_order_relaxed);
  do {
    if (id == kNameIdLimit) return 0;
  } while (!next_id.compare_exchange_weak(id, id + 1, std::memory_order_relaxed));
  auto* copy = static_cast<char*>(std::calloc(text.size() + 1, 1));
  if (copy == nullptr) return 0;
  text.copy(copy, text.size());
  entries[id] = {copy, text.size()};
  BoxName(id);
  text_bytes.fetch_add(text.size() + 1 + sizeof(Entry), std::memory_order_relaxed);
  return id;
}

std::uint32_t FindOrAdd(std::string_view text) noexcept {
  std::uint32_t added = 0;
  for (std::size_t place = std::hash<std::string_view>()(text);; ++place) {
    std::atomic<std::uint32_t>& bucket = buckets[place % kBuckets];
    std::uint32_t id = bucket.load(std::memory_order_acquire);
    if (id == 0) {
      if (added == 0) added = NewEntry(text);
      if (added == 0) {
        overflows.fetch_add(1, std::memory_order_relaxed);
        return kOverflowId;
      }
      if (bucket.compare_exchange_strong(id, added, std::memory_order_acq_rel)) return added;
    }
    if (NameText(id) == text) return id;
  }
}

}  // namespace

std::string_view NameText(std::uint32_t id) noexcept {
  if (id <= kOverflowId) return id == 0 ? "" : "(overflow)";
  return {entries[id].data, entries[id].size};
}

Name NameOf(std::uint32_t id) noexcept {
  static_assert(sizeof(Name) == sizeof(id));
  Name name;
  if (id < next_id.load(std::memory_order_relaxed))
    std::memcpy(static_cast<void*>(&name), &id, sizeof(id));
  return name;
}

void BoxNames() noexcept {
  for (const std::atomic<std::uint32_t>& bucket : buckets) {
    if (const std::uint32_t id = bucket.load(std::memory_order_acquire)) BoxName(id);
  }
}

void ReviveName(std::uint32_t id, std::string_view text) noexcept {
  if (id >= kNameIdLimit) return;
  entries[id] = {text.data(), text.size()};
  next_id.store(std::max(next_id.load(), id + 1));
}

std::uint64_t NameOverflows() noexcept { return overflows.load(std::memory_order_relaxed); }

std::size_t NameBytes() noexcept { return text_bytes.load(std::memory_order_relaxed); }

}  // namespace internal

std::uint32_t Name::Register(std::string_view text) noexcept {
  if (text.empty()) return 0;
  if (text.size() <= internal::kMaxNameBytes) return internal::FindOrAdd(text);
  std::array<char, internal::kMaxNameBytes> cut;
  return internal::FindOrAdd({cut.data(), internal::CopyCut(text, cut.data(), cut.size())});
}

std::string_view Name::text() const noexcept { return internal::NameText(id_); }

}  // namespace rankscope
