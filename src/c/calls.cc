#include <vector>

#include "base/notices.h"
#include "c/convert.h"
#include "record/call_slot.h"
#include "record/names.h"

using namespace rankscope;
using namespace rankscope::internal;

static_assert(RANKSCOPE_ANY == Call::kAny);
static_assert(RANKSCOPE_UNSEEN == static_cast<int>(Wait::kUnseen));
static_assert(RANKSCOPE_TEARDOWN == static_cast<int>(CollectiveKind::kTeardown));

namespace {

Wait WaitOf(std::int32_t wait) noexcept {
  return wait < 0 || wait > RANKSCOPE_UNSEEN ? Wait::kUnseen : static_cast<Wait>(wait);
}

}  // namespace

rankscope_comm* rankscope_comm_create(const char* label, uint64_t id, int32_t rank, int32_t size,
                                      const int32_t* members) try {
  const std::vector<int> listed(members, members + (members == nullptr ? 0 : std::max(size, 0)));
  return new rankscope_comm{{label == nullptr ? "" : label, id, rank, size, listed}};
} catch (const std::exception& error) {
  Warn(error.what());
  return nullptr;
}

void rankscope_comm_abort(rankscope_comm* comm) {
  if (comm != nullptr) comm->communicator.MarkAborted();
}

void rankscope_comm_destroy(rankscope_comm* comm) { delete comm; }

rankscope_call* rankscope_call_begin(rankscope_comm* comm, const rankscope_call_start* start) {
  if (comm == nullptr || start == nullptr) return nullptr;
  rankscope_call_start unset = RANKSCOPE_CALL_START_INIT(RANKSCOPE_NONE);
  const auto& all = Complete(start, unset);
  if (!IsKind(all.kind)) return nullptr;
  return reinterpret_cast<rankscope_call*>(
      PostCall(*CommState::Of(comm->communicator), static_cast<CollectiveKind>(all.kind),
               WaitOf(all.wait), all.peer, all.tag, Cell(all.bytes), NameOf(all.dtype)));
}

void rankscope_calls_wait(rankscope_call* const* calls, size_t count, int32_t wait) {
  if (calls != nullptr) SetWait(reinterpret_cast<CallSlot* const*>(calls), count, WaitOf(wait));
}

void rankscope_call_end(rankscope_call* call, const rankscope_call_result* result) {
  if (call == nullptr) return;
  rankscope_call_result unset = RANKSCOPE_CALL_RESULT_INIT;
  const auto& all = Complete(result, unset);
  EndCall(*reinterpret_cast<CallSlot*>(call),
          {StatusOf(all.status), all.peer, all.tag, NameOf(all.dtype), all.bytes, Cell(all.end_ns),
           all.blocked_ns});
}

void rankscope_call_discard(rankscope_call* call) {
  if (call != nullptr) DiscardCall(*reinterpret_cast<CallSlot*>(call));
}

void rankscope_call_add(rankscope_comm* comm, const rankscope_finished_call* call) {
  if (comm == nullptr || call == nullptr) return;
  rankscope_finished_call unset = RANKSCOPE_FINISHED_CALL_INIT(RANKSCOPE_NONE);
  const auto& all = Complete(call, unset);
  if (!IsKind(all.kind)) return;
  AddCall(comm->communicator,
          {static_cast<CollectiveKind>(all.kind), StatusOf(all.status), Given(all.seq),
           Given(all.peer), Given(all.tag), Given(all.bytes), Given(all.enqueue_ns),
           Given(all.start_ns), Given(all.duration_ns), Given(all.blocked_ns), NameOf(all.dtype),
           NameOf(all.timer), NameOf(all.device)});
}
