#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "capture/nccl/abort_doubts.h"
#include "capture/nccl/call.h"
#include "capture/nccl/events.h"
#include "capture/nccl/gpu_clock.h"
#include "capture/nccl/ledger.h"
#include "capture/nccl/links.h"

namespace rankscope::nccl_plugin {

struct Settings {
  bool light = false;    ///< No kernel events.
  int links_one_in = 0;  ///< Network steps are timed in one call of so many, or in none.
};

/// What a layer above NCCL knows about a communicator.
struct Names {
  std::string label;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  std::vector<std::int32_t> members;
  std::string device;
};

/// How far a thread's groups have come: the calls that it issued before these tickets.
struct GroupProgress {
  Ticket ending = 0;
  Ticket returned = 0;
};
using Threads = std::map<std::int32_t, GroupProgress>;

/// This process's place in one communicator, and the calls that are open there. Times that are
/// called `now_ns` are when the plugin's thread heard of something: milliseconds late.
class Member {
 public:
  Member(const Settings& settings, const char* label, std::uint64_t id, int rank, int size);
  ~Member();
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  void Issue(Ticket ticket, const Event& event);
  void Launch(Ticket ticket, const Event& event);
  void ChannelBegan(const Stamp& stamp, std::int64_t now_ns);
  void ChannelEnded(const Stamp& stamp, std::int64_t now_ns);
  void Network(Ticket call, int change, std::int64_t now_ns);
  Links& links() { return links_; }

  /// Does nothing if it has names already, or these are of another rank or size.
  void Name(std::uint32_t number, const Names& names);
  /// `guessed` if this communicator is only taken for the world, as the largest so far.
  void SetWorldRank(std::int32_t rank, bool guessed = false);
  void Abort();

  /// Publishes what is over by now.
  void Settle(std::int64_t now_ns);

  /// Events of the calls up to `last` may have been lost, so none of them is waited for.
  void GiveUp(Ticket last);

  /// NCCL has destroyed or aborted the communicator, and does not say which.
  void Finalize();

  /// The recorder stops.
  void Stop();

  /// `moved_ns` is when any kernel of the process last began or ended.
  void List(rankscope_listing* listing, const Threads& threads, std::int64_t moved_ns);

  std::uint64_t id() const { return id_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  std::uint32_t names() const { return names_; }
  std::int32_t world_rank() const { return world_rank_; }
  bool knows_world_rank(int world_size) const {
    return world_rank_ >= 0 && (!guessed_ || size_ >= world_size);
  }
  bool awaits_gpu() const { return !settings_.light && !launched_.empty(); }

 private:
  void TakeIssued(const Event& event, Call& call);
  void Finish(Call& call, std::int64_t now_ns);
  void Untimed(Call& call, std::int32_t status);
  void PassOver(Call& call);
  bool IsPast(Ticket kernel);
  void EndQuiet(Call& call);
  void EndAllQuiet();
  void Release(std::int32_t status);
  void EndAll(std::int32_t status);
  void Publish(Call& call, std::int32_t status) const;
  void ShowProgress(std::int64_t enqueued_seq);

  const Settings settings_;
  const std::uint64_t id_;
  const int rank_;
  const int size_;
  rankscope_comm* const comm_;
  std::uint32_t names_ = 0;
  std::int32_t world_rank_ = RANKSCOPE_NONE;
  bool guessed_ = false;
  std::string device_;
  bool aborted_ = false;

  Ledger<Call> issued_;    // Not launched yet.
  Ledger<Call> captured_;  // Into graphs.
  Ledger<Call> launched_;
  AbortDoubts doubts_;
  Ticket kernel_ = 0;                     // The latest to be launched.
  Ticket kernel_ended_ = 0;               // The latest of which a channel has ended.
  std::array<Ticket, 2> ended_lately_{};  // What that was at the last two looks, the older first.
  std::int64_t looked_ns_ = 0;
  std::int64_t enqueued_seq_ = 0;
  std::int64_t finished_seq_ = 0;
  std::int64_t network_moved_ns_ = 0;
  GpuClock clock_;
  Links links_;
};

}  // namespace rankscope::nccl_plugin
