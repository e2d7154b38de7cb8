#include "record/publish.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "record/packed_row.h"

namespace rankscope::internal {

bool Publishing() noexcept { return detail::Recording() && Shipping(); }

template <typename Row>
bool Publish(const Row& row) noexcept {
  return PushRow(row, nullptr);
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
