#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankscope/collective.h"
#include "rankscope/context.h"
#include "rankscope/export.h"
#include "wire/rows.h"

namespace rankscope::internal {

/// What stands behind a Communicator. Calls in flight keep it alive with Retain and Release.
/// Any thread may use it, and only Create and Close lock. The first tagged call to a peer
/// allocates.
class RANKSCOPE_API CommState {
 public:
  /// Registers it for heartbeats. The caller gives up its reference with Close.
  static CommState* Create(std::string_view label, std::uint64_t id, int rank, int size,
                           const std::vector<int>& members);
  void Close() noexcept;

  /// Null for a Communicator that was moved from.
  static CommState* Of(const Communicator& comm) noexcept { return comm.state_; }

  void Retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
  void Release() noexcept {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) Bury();
  }

  /// While one lives none is freed, so a thread may read those that other threads' calls hold.
  class Kept {
   public:
    Kept();
    ~Kept();
    Kept(const Kept&) = delete;
    Kept& operator=(const Kept&) = delete;
  };

  /// Numbers a call, from 1. Call it for every call, recorded or not, so that ranks stay matched.
  /// Null for what cannot be matched: a copy, a group, a send or receive without a valid peer.
  /// A negative tag is none.
  std::int64_t Enqueue(CollectiveKind kind, std::int32_t peer, std::int32_t tag) noexcept;
  std::int64_t Enqueue(CollectiveKind kind, std::optional<int> peer) noexcept {
    return Enqueue(kind, OrNull<I32>(peer), kNull<I32>);
  }

  /// Undoes the last Enqueue, for a call that was refused and so never happened.
  void Retract(CollectiveKind kind, std::int32_t peer, std::int32_t tag) noexcept;
  void Retract(CollectiveKind kind, std::optional<int> peer) noexcept {
    Retract(kind, OrNull<I32>(peer), kNull<I32>);
  }

  /// Notes that the call has ended, in whatever way.
  void Finish(CollectiveKind kind, std::int64_t seq) noexcept;

  /// For a source that numbers its calls itself. Either may be null.
  void SetProgress(std::int64_t enqueued, std::int64_t finished) noexcept;

  /// Only while no other thread describes a call on it. What is empty or null stays as it is.
  void Rename(std::string_view label, const std::vector<int>& members, std::int32_t world_rank);

  void MarkAborted() noexcept;
  bool aborted() const noexcept { return aborted_.load(std::memory_order_acquire); }

  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }
  /// Differs between the communicators of a process.
  std::uint64_t number() const noexcept { return number_; }
  const std::string& id() const noexcept { return id_; }

  /// From the members, else the context, else null, which stands for the process's rank.
  std::int32_t WorldRank(const Context& context) const noexcept {
    return member_rank_ != kNull<I32> ? member_rank_ : OrNull<I32>(context.rank);
  }

  /// Fills `rank`, `comm`, `comm_id`, `comm_rank` and `comm_size`.
  template <typename Row>
  void Describe(const Context& context, Row& row) const noexcept {
    row.rank = WorldRank(context);
    row.comm = label_;
    row.comm_id = id_;
    row.comm_rank = rank_;
    row.comm_size = size_;
  }

  /// The live communicators, and the last ones closed.
  static void List(const std::function<void(const CommunicatorRow&)>& add);

  /// When a Recorder stops: the next one is a new source, which has seen no closed communicator.
  static void ForgetClosed() noexcept;

  /// While this is on, only Sweep frees communicators: a record that has been read may be read
  /// again by recovery.
  static void DeferFreeing(bool defer) noexcept;
  static void Sweep() noexcept;

  /// For recovery: lists a dead process's communicator, from its copy in the black box.
  static void Revive(const void* copy);

  /// What stands in for the one that was at `address`.
  static CommState* Revived(const CommState* address);

  /// Whether a revived communicator had got past this collective.
  static bool HadFinished(const PendingRow& call);

 private:
  CommState() = default;
  ~CommState();

  struct TagLanes;
  struct Copy;
  struct Registry;
  static Registry& All();

  void MakeCopy(Registry& all) noexcept;
  void GiveUp(Copy* copy) noexcept;
  void UpdateCopy() noexcept;

  std::atomic<std::int64_t>* Sequence(CollectiveKind kind, std::int32_t peer,
                                      std::int32_t tag) noexcept;
  void SetNames(std::string_view label, const std::vector<int>& members);
  void FreePeerCounters() noexcept;
  void Bury() noexcept;
  static void FreeBuried() noexcept;

  std::string label_;
  std::string id_;
  std::string members_;
  std::uint64_t number_ = 0;
  int rank_ = 0;
  int size_ = 0;
  std::int32_t member_rank_ = kNull<I32>;
  std::unique_ptr<std::atomic<std::int64_t>[]> peer_seq_;  // Sends, then receives.
  std::unique_ptr<std::atomic<TagLanes*>[]> tag_seq_;      // By peer.
  std::atomic<bool> aborted_{false};
  CommState* next_buried_ = nullptr;
  Copy* copy_ = nullptr;

  // Apart from the fields above, which the shipper reads for every row.
  alignas(64) std::atomic<std::int64_t> enqueued_{0};
  std::atomic<std::int64_t> finished_{0};
  std::atomic<std::int32_t> context_rank_{kNull<I32>};
  alignas(64) std::atomic<std::int64_t> references_{1};
};

}  // namespace rankscope::internal
