#include "record/publish.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <type_traits>

#include "base/text.h"
#include "record/ring_pool.h"
#include "record/switches.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kMaxTextBytes = std::size_t{16} << 10;

template <typename Row, typename Visitor>
[[gnu::always_inline]] inline void VisitText(Row& row, Visitor visit) noexcept {
  std::remove_const_t<Row>::Visit(row, [&](const char*, auto& cell) {
    if constexpr (std::is_same_v<std::decay_t<decltype(cell)>, Text>) {
      if (cell.size != 0) visit(cell);
    }
  });
}

}  // namespace

bool Publishing() noexcept { return detail::Recording() && Shipping(); }

template <typename Row>
bool Publish(const Row& row) noexcept {
  if (!Shipping()) return false;
  std::size_t bytes = sizeof(Row);
  VisitText(row, [&](Text text) { bytes += std::min<std::size_t>(text.size, kMaxTextBytes); });
  const std::uint64_t slots = SlotsFor(bytes);
  const bool fits = slots * sizeof(Slot) <= kMaxRecordBytes;
  Ring* ring = Claim(fits ? slots : UINT32_MAX, 1);
  if (ring == nullptr) return false;

  // The copy's text points into the ring, right behind it.
  Row* copy = new (ring->NextBody()) Row(row);
  char* next = reinterpret_cast<char*>(copy + 1);
  VisitText(*copy, [&](Text& text) {
    text = std::string_view(next, CopyCut(text.view(), next, kMaxTextBytes));
    next += text.size;
  });
  ring->Push(
      Slot(static_cast<std::uint64_t>(Row::kId), Record::kRow, static_cast<std::uint32_t>(slots)),
      slots);
  return true;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a type.
#define RANKSCOPE_INSTANTIATE(Row, table) template bool Publish(const Row&) noexcept;
RANKSCOPE_BATCH_TABLES(RANKSCOPE_INSTANTIATE)

bool CanPublish(std::size_t bytes) noexcept { return HasRoom(SlotsFor(bytes)); }

std::int32_t ThreadId() noexcept {
  if (thread_state.id == 0) thread_state.id = static_cast<std::int32_t>(syscall(SYS_gettid));
  return thread_state.id;
}

}  // namespace rankscope::internal
