#include "record/operation_table.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace rankscope::internal {
namespace {

using Words = std::array<std::uint64_t, sizeof(OperationStart) / 8>;
static_assert(sizeof(Words) == sizeof(OperationStart));

std::array<std::atomic<OperationSlot*>, kMaxOpenOperations> slots;
std::atomic<std::uint32_t> slot_count{0};
std::atomic<std::uint32_t> closing{0};

/// A stack of slot numbers. The high half counts changes, so a stale top never compares equal.
std::atomic<std::uint64_t> free_top{0};

std::uint64_t NewTop(std::uint64_t top, std::uint32_t number) noexcept {
  return ((top >> 32) + 1) << 32 | number;
}

}  // namespace

OperationSlot* OperationSlot::Take() noexcept {
  std::uint64_t top = free_top.load(std::memory_order_acquire);
  while (const auto number = static_cast<std::uint32_t>(top)) {
    OperationSlot* slot = slots[number - 1].load(std::memory_order_acquire);
    const std::uint32_t next = slot->next_free_.load(std::memory_order_relaxed);
    if (free_top.compare_exchange_weak(top, NewTop(top, next), std::memory_order_acquire)) {
      return slot;
    }
  }
  std::uint32_t index = slot_count.load();
  do {
    if (index == kMaxOpenOperations) return nullptr;
  } while (!slot_count.compare_exchange_weak(index, index + 1));
  auto* slot = new (std::nothrow) OperationSlot;
  if (slot != nullptr) slot->number_ = index + 1;
  slots[index].store(slot, std::memory_order_release);
  return slot;
}

OperationSlot* OperationSlot::Open(const OperationStart& start) noexcept {
  OperationSlot* slot = Take();
  if (slot == nullptr) return nullptr;
  Words words;
  std::memcpy(words.data(), &start, sizeof(start));
  for (std::size_t i = 0; i < words.size(); ++i) {
    slot->start_[i].store(words[i], std::memory_order_release);
  }
  slot->attributes.Clear();
  slot->version_.fetch_add(1, std::memory_order_release);
  return slot;
}

OperationStart OperationSlot::ReadStart() const noexcept {
  Words words;
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = start_[i].load(std::memory_order_acquire);
  }
  OperationStart start{};
  std::memcpy(static_cast<void*>(&start), words.data(), sizeof(start));
  return start;
}

bool OperationSlot::Close(OperationStart& start) noexcept {
  ++closing;
  start = ReadStart();
  std::uint64_t version = version_.load(std::memory_order_relaxed);
  return version % 2 == 1 && version_.compare_exchange_strong(version, version + 1);
}

bool OperationSlot::AnyClosing() noexcept { return closing.load() != 0; }

void OperationSlot::Free() noexcept {
  --closing;
  std::uint64_t top = free_top.load(std::memory_order_relaxed);
  do {
    next_free_.store(static_cast<std::uint32_t>(top), std::memory_order_relaxed);
  } while (!free_top.compare_exchange_weak(top, NewTop(top, number_), std::memory_order_release,
                                           std::memory_order_relaxed));
}

void OperationSlot::VisitOpen(bool close, const std::function<void(const OperationStart&)>& visit) {
  for (std::uint32_t index = 0; index < slot_count.load(); ++index) {
    OperationSlot* slot = slots[index].load(std::memory_order_acquire);
    std::uint64_t version = slot == nullptr ? 0 : slot->version_.load();
    if (version % 2 == 0) continue;
    const OperationStart start = slot->ReadStart();
    if (close ? slot->version_.compare_exchange_strong(version, version + 1)
              : slot->version_.load() == version) {
      visit(start);
    }
  }
}

std::size_t OperationSlot::PoolBytes() noexcept {
  return slot_count.load() * sizeof(OperationSlot);
}

void ForgetOpenOperations() noexcept {
  closing.store(0);
  OperationSlot::VisitOpen(true, [](const OperationStart&) {});
}

}  // namespace rankscope::internal
