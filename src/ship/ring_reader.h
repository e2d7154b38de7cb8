#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/ticks.h"
#include "record/ring.h"
#include "ship/row_writer.h"

namespace rankscope::internal {

/// Drains every ring and pairs begins with ends, and so knows what each thread has open.
class RingReader {
 public:
  explicit RingReader(RowWriter& writer) : writer_(writer), progress_ns_(NowNs()) {}

  /// Makes rings keep what has been read until Release. `after_step` is called now and then in a
  /// drain, at points where Transfer may be.
  void Retain(std::function<void()> after_step) { after_step_ = std::move(after_step); }

  /// Reads all that is there now. Returns how full the fullest ring, or the pool, was, from 0 to 1.
  double Drain();

  void Release() noexcept;
  std::uint64_t unreleased_slots() const noexcept { return unreleased_slots_; }

  /// Once loaded, it reads the revived rings of a process that was last known to live at
  /// `alive_ns`.
  void Transfer(Archive& archive, std::int64_t alive_ns);

  void ListPending(const std::function<void(const PendingRow&)>& add) const;

  /// Ends all that is still open, as `unfinished` rows.
  void AbandonOpen();

  /// The same two for posted calls, which belong to no thread. Those that are waited for come
  /// first.
  void ListCalls(const std::function<void(const PendingRow&)>& add);
  void AbandonCalls();

  /// Calls `visit(id, progress_ns)` for each thread that has recorded. Some may have ended.
  template <typename Visit>
  void ForEachThread(Visit visit) const {
    for (const Thread& thread : threads_) visit(thread.id, thread.last_ns);
  }

  /// When any thread last began or finished something.
  std::int64_t progress_ns() const noexcept { return progress_ns_; }

 private:
  struct Thread {
    std::vector<Begun> open;
    Context context;
    std::int32_t id = kNull<I32>;
    int open_scopes = 0;
    std::int64_t last_ns = 0;
    std::uint64_t position = 0;  // How far its ring has been read.
  };

  struct ForeignEnd {
    std::uint32_t ring;
    Slot slot;
    std::int64_t end_ns;
  };

  CommState* Local(CommState* comm) const { return dead_ns_ ? CommState::Revived(comm) : comm; }
  std::int64_t Now() const noexcept { return dead_ns_ ? *dead_ns_ : NowNs(); }
  void ReadStep(const Ring& ring, std::uint64_t head, Thread& thread);
  std::uint64_t ReadRecord(const Slot* slot, std::uint64_t position, Thread& thread);
  std::int64_t TimeOf(const Slot& slot, Thread& thread) const noexcept;
  void End(Thread& thread, const Slot& slot, std::int64_t end_ns);
  void AddFinishedCall(const Slot& slot, const FinishedCallBody& body, Thread& thread);
  void Abandon(Thread& thread);

  RowWriter& writer_;
  std::function<void()> after_step_;
  std::uint64_t unreleased_slots_ = 0;
  std::optional<std::int64_t> dead_ns_;
  TickConverter clock_;
  std::vector<Thread> threads_;  // By ring.
  std::vector<ForeignEnd> foreign_ends_;
  std::int64_t progress_ns_;
  bool published_ = false;
};

}  // namespace rankscope::internal
