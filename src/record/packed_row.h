#pragma once

// A row with its text right behind it, as it lies in a ring.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "base/text.h"
#include "record/ring_pool.h"
#include "record/switches.h"
#include "wire/rows.h"

namespace rankscope::internal {

inline constexpr std::size_t kMaxTextBytes = std::size_t{16} << 10;

template <typename Row, typename Visitor>
[[gnu::always_inline]] inline void VisitText(Row& row, Visitor visit) noexcept {
  std::remove_const_t<Row>::Visit(row, [&](const char*, auto& cell) {
    if constexpr (std::is_same_v<std::decay_t<decltype(cell)>, Text>) {
      if (cell.size != 0) visit(cell);
    }
  });
}

template <typename Row>
std::size_t PackedBytes(const Row& row) noexcept {
  std::size_t bytes = sizeof(Row);
  VisitText(row, [&](Text text) { bytes += std::min<std::size_t>(text.size, kMaxTextBytes); });
  return bytes;
}

template <typename Row>
void PackRow(const Row& row, void* out) noexcept {
  Row* copy = new (out) Row(row);
  char* next = reinterpret_cast<char*>(copy + 1);
  VisitText(*copy, [&](Text& text) {
    text.size = static_cast<std::uint32_t>(CopyCut(text.view(), next, kMaxTextBytes));
    next += text.size;
  });
}

/// The result borrows its text from `packed`, which may have moved since.
template <typename Row>
Row UnpackRow(const void* packed) noexcept {
  Row row = *static_cast<const Row*>(packed);
  const char* next = static_cast<const char*>(packed) + sizeof(Row);
  VisitText(row, [&](Text& text) {
    text.data = next;
    next += text.size;
  });
  return row;
}

/// Publish, which also sets `place` if there is one.
template <typename Row>
bool PushRow(const Row& row, RingPlace* place) noexcept {
  if (!Shipping()) return false;
  const std::uint64_t slots = SlotsFor(PackedBytes(row));
  const bool fits = slots * sizeof(Slot) <= kMaxRecordBytes;
  Ring* ring = Claim(fits ? slots : UINT32_MAX, 1);
  if (ring == nullptr) return false;
  PackRow(row, ring->NextBody());
  if (place != nullptr) place->Set(*ring);
  ring->Push(
      Slot(static_cast<std::uint64_t>(Row::kId), Record::kRow, static_cast<std::uint32_t>(slots)),
      slots);
  return true;
}

}  // namespace rankscope::internal
