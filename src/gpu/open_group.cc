#include "gpu/open_group.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/clock.h"
#include "gpu/pool.h"
#include "record/extension.h"

namespace rankscope::internal::gpu {
namespace {

/// An ordinary group lasts microseconds. Leaving those alone keeps the shipper off their locks.
constexpr std::int64_t kListAfterNs = 100 * kMillisecondNs;

using GroupPool = Pool<OpenGroup, 256>;

GroupPool* SharedGroups() noexcept {
  static auto* pool = new (std::nothrow) GroupPool;
  return pool;
}

std::atomic<OpenGroup*> last_ever_taken{nullptr};  // The list only grows: the pool frees nothing.

}  // namespace

/// Lists a long-open group's calls as not started, inside a scope that stands for the group.
class OpenGroupExtension final : public Extension {
 public:
  void ListPending(const std::function<void(const PendingRow&)>& add) override {
    for (OpenGroup* group = last_ever_taken; group != nullptr; group = group->next_ever_taken_) {
      if (!LongOpen(*group)) continue;
      const std::unique_lock lock(group->mutex_, std::try_to_lock);
      if (lock && LongOpen(*group)) List(*group, add);
    }
  }

  void Flush(std::int64_t /*deadline_ns*/) override {}
  void Stop(std::int64_t /*deadline_ns*/, bool /*exiting*/) override {}

  void AfterFork() noexcept override {
    for (OpenGroup* group = last_ever_taken; group != nullptr; group = group->next_ever_taken_) {
      new (&group->mutex_) std::mutex;
      group->shown_ns_ = 0;
    }
  }

  std::size_t FootprintBytes() const noexcept override { return SharedGroups()->touched_bytes(); }

 private:
  static bool LongOpen(const OpenGroup& group) noexcept {
    const std::int64_t shown_ns = group.shown_ns_.load(std::memory_order_relaxed);
    return shown_ns != 0 && NowNs() - shown_ns >= kListAfterNs;
  }

  static std::optional<std::int32_t> RankOf(Part& part) noexcept {
    const Work& work = part.calls.work();
    if (work.comm == nullptr) return std::nullopt;  // Its first call is being made.
    return work.comm->WorldRank(work.context);
  }

  static void List(OpenGroup& group, const std::function<void(const PendingRow&)>& add) {
    for (Part& part : group) {
      const std::optional<std::int32_t> rank = RankOf(part);
      if (!rank) continue;
      const Work& work = part.calls.work();
      if (std::none_of(group.begin(), &part, [&](Part& other) { return RankOf(other) == rank; })) {
        OpId::TextBuffer op;
        PendingRow row;
        row.rank = *rank;
        row.what = "scope";
        row.name = "open NCCL group";
        row.op = work.context.op.Format(op);
        row.step = OrNull<I64>(work.context.step);
        row.thread = work.thread;
        row.start_ns = row.progress_ns = work.enqueue_ns;
        row.started = 1;
        add(row);
      }
      ListRows(work, Place(), /*started=*/0, work.enqueue_ns, add);
    }
  }
};

OpenGroup* OpenGroup::Take() noexcept {
  static OpenGroupExtension extension;
  OpenGroup* group = SharedGroups() != nullptr ? SharedGroups()->Take() : nullptr;
  if (group != nullptr && !std::exchange(group->ever_taken_, true)) {
    group->next_ever_taken_ = last_ever_taken;
    while (!last_ever_taken.compare_exchange_weak(group->next_ever_taken_, group)) {
    }
    AddExtension(extension);
  }
  return group;
}

Part* OpenGroup::PartOf(NcclState& comm, const Target& target) noexcept {
  for (Part& part : *this) {
    if (part.comm == &comm && part.target.stream == target.stream) return &part;
  }
  if (count_ == parts_.size()) return nullptr;
  const std::lock_guard lock(mutex_);
  Part& part = parts_[count_++];
  part = {};
  part.comm = &comm;
  part.target = target;
  return &part;
}

void OpenGroup::Add(Part& part, Work& call) noexcept {
  const std::lock_guard lock(mutex_);
  if (shown_ns_.load(std::memory_order_relaxed) == 0) {
    shown_ns_.store(call.enqueue_ns, std::memory_order_relaxed);
  }
  part.calls.Add(call);
}

void OpenGroup::Hide() noexcept {
  const std::lock_guard lock(mutex_);
  shown_ns_.store(0, std::memory_order_relaxed);
}

void OpenGroup::GiveBack() noexcept {
  count_ = 0;
  SharedGroups()->Give(this);
}

}  // namespace rankscope::internal::gpu
