// The calls of a source that keeps track of them itself.

#include <atomic>
#include <vector>

#include "c/convert.h"
#include "record/comm_state.h"
#include "record/drops.h"
#include "record/extension.h"
#include "record/names.h"
#include "record/publish.h"

using namespace rankscope;
using namespace rankscope::internal;

struct rankscope_listing {
  const std::function<void(const PendingRow&)>& add;
};

namespace {

class WatcherExtension final : public Extension {
 public:
  void ListPending(const std::function<void(const PendingRow&)>& add) override {
    rankscope_listing listing{add};
    if (const rankscope_watcher* set = watcher) set->list(&listing);
  }

  void Flush(std::int64_t deadline_ns) override {
    if (const rankscope_watcher* set = watcher) set->flush(deadline_ns);
  }

  void Stop(std::int64_t /*deadline_ns*/, bool /*exiting*/) override {
    if (const rankscope_watcher* set = watcher) set->stop();
  }

  void AfterFork() noexcept override { watcher = nullptr; }
  std::size_t FootprintBytes() const noexcept override { return 0; }

  std::atomic<const rankscope_watcher*> watcher{nullptr};
};

WatcherExtension watcher_extension;

Text TextCell(const char* text) noexcept { return text != nullptr ? Text(text) : Text(); }

/// False if the call is of no known kind.
template <typename Row>
bool DescribeWatched(const rankscope_comm& comm, const rankscope_watched_call& call,
                     Row& row) noexcept {
  if (!IsKind(call.kind)) return false;
  Context context;
  if (const rankscope_context* given = call.context; given && given->size >= sizeof(*given)) {
    context.rank = Given(given->rank);
    row.op = std::string_view(given->op, strnlen(given->op, sizeof(given->op)));
    row.step = Cell(given->step);
    row.origin = NameOf(given->origin).text();
  }
  CommState::Of(comm.communicator)->Describe(context, row);
  row.kind = ToString(static_cast<CollectiveKind>(call.kind));
  row.seq = Cell(call.seq);
  row.peer = Cell(call.peer);
  row.group = Cell(call.group);
  row.bytes = Cell(call.bytes);
  row.device = TextCell(call.device);
  row.stream = Cell(call.stream);
  return true;
}

}  // namespace

int rankscope_watcher_set(const rankscope_watcher* watcher) {
  if (watcher == nullptr || watcher->size < sizeof(*watcher) || watcher->list == nullptr ||
      watcher->flush == nullptr || watcher->stop == nullptr) {
    return 0;
  }
  AddExtension(watcher_extension);
  const rankscope_watcher* set = nullptr;
  return watcher_extension.watcher.compare_exchange_strong(set, watcher) || set == watcher ? 1 : 0;
}

void rankscope_watched_call_list(rankscope_listing* listing, rankscope_comm* comm,
                                 const rankscope_watched_call* call) try {
  if (listing == nullptr || comm == nullptr) return;
  rankscope_watched_call unset = RANKSCOPE_WATCHED_CALL_INIT(RANKSCOPE_NONE);
  const auto& all = Complete(call, unset);
  PendingRow row;
  if (!DescribeWatched(*comm, all, row)) return;
  row.what = "call";
  row.name = row.kind;
  row.thread = Cell(all.thread);
  row.order = Cell(all.order);
  row.start_ns = Cell(all.enqueue_ns);
  row.progress_ns = Cell(all.progress_ns);
  row.started = Cell(static_cast<I16>(all.started));
  row.blocked = Cell(static_cast<I16>(all.blocked));
  listing->add(row);
} catch (const std::bad_alloc&) {
  return;
}

void rankscope_watched_call_add(rankscope_comm* comm, const rankscope_watched_call* call) {
  if (comm == nullptr) return;
  rankscope_watched_call unset = RANKSCOPE_WATCHED_CALL_INIT(RANKSCOPE_NONE);
  const auto& all = Complete(call, unset);
  CollectiveRow row;
  if (!DescribeWatched(*comm, all, row)) return;
  row.num_ops = 1;
  row.enqueue_ns = Cell(all.enqueue_ns);
  row.start_ns = Cell(all.start_ns);
  row.duration_ns = Cell(all.duration_ns);
  row.dtype = TextCell(all.dtype);
  row.timer = TextCell(all.timer);
  row.algorithm = TextCell(all.algorithm);
  row.protocol = TextCell(all.protocol);
  if (all.status != RANKSCOPE_NONE) row.status = ToString(StatusOf(all.status));
  Publish(row);
}

int rankscope_watcher_has_room() {
  constexpr std::size_t kRowsBytes = std::size_t{16} << 10;
  return !Publishing() || CanPublish(kRowsBytes) ? 1 : 0;
}

void rankscope_watched_calls_dropped(uint64_t count) {
  if (count != 0 && Publishing()) CountDrop(Drop::kTooManyCalls, count);
}

void rankscope_comm_set_progress(rankscope_comm* comm, int64_t enqueued_seq, int64_t finished_seq) {
  if (comm == nullptr) return;
  CommState::Of(comm->communicator)->SetProgress(Cell(enqueued_seq), Cell(finished_seq));
}

void rankscope_comm_rename(rankscope_comm* comm, const char* label, const int32_t* members,
                           int32_t world_rank) try {
  if (comm == nullptr) return;
  CommState& state = *CommState::Of(comm->communicator);
  const std::vector<int> listed(members, members + (members == nullptr ? 0 : state.size()));
  state.Rename(TextCell(label).view(), listed, Cell(world_rank));
} catch (const std::exception& error) {
  Warn(error.what());
}

void rankscope_link_add(rankscope_comm* comm, const rankscope_link* link) {
  if (comm == nullptr || link == nullptr) return;
  rankscope_link unset = RANKSCOPE_LINK_INIT;
  const auto& all = Complete(link, unset);
  LinkRow row;
  CommState::Of(comm->communicator)->Describe({}, row);
  row.peer = Cell(all.peer);
  row.start_ns = Cell(all.start_ns);
  row.duration_ns = Cell(all.duration_ns);
  row.steps = Cell(all.steps);
  row.bytes = Cell(all.bytes);
  row.busy_ns = Cell(all.busy_ns);
  row.one_in = Cell(all.one_in);
  Publish(row);
}
