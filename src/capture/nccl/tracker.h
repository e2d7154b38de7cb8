#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "capture/nccl/events.h"
#include "capture/nccl/member.h"

namespace rankscope::nccl_plugin {

/// What NCCL's threads keep for a communicator. They number its calls themselves, so that a lost
/// event cannot put the ranks out of step. Nothing here is freed, since a context may be stale.
struct Seat {
  /// The last numbers of the sends to each peer, and then of the receives.
  using Counters = std::vector<std::atomic<std::int64_t>>;

  std::atomic<std::uint64_t> life{0};  ///< 0 while it takes no events.
  std::atomic<std::int64_t> collectives{0};
  std::atomic<Counters*> messages{nullptr};
  std::atomic<Ticket> finalized_after{kNever};

  static constexpr Ticket kNever = UINT64_MAX;
};

/// The plugin's thread, and all that it knows. It is never destroyed.
class Tracker {
 public:
  /// Null when there is no memory.
  static Tracker* Create(const Settings& settings) noexcept;

  /// Gives a new communicator a seat, and starts what is not running. Empty if it is not recorded.
  std::optional<std::uint32_t> Join(const char* label, std::uint64_t id, int rank, int size);

  std::uint32_t Describe(Names names);
  void Leave();

  // As in rankscope_watcher.
  void List(rankscope_listing* listing);
  void Flush(std::int64_t deadline_ns);
  void Stop();

  const Settings settings;
  const int pid = getpid();
  EventQueue& queue;
  std::array<Seat, kSeats> seats;
  std::atomic<std::uint64_t> lost_calls{0};

 private:
  Tracker(const Settings& given, EventQueue& events) : settings(given), queue(events) {}

  void Run();
  std::unique_lock<std::mutex> LockSoon();
  bool Drain(bool patient = false);
  void Handle(Ticket ticket, const Event& event, std::int64_t now_ns);
  void TellGpusApart(Member& member, const Issued& issued);

  std::mutex session_mutex_;  // Never taken by a thread that the library waits for.
  rankscope_session* session_ = nullptr;
  bool running_ = false;

  // NCCL's threads take it only while they make a communicator.
  std::mutex mutex_;
  std::map<std::uint32_t, std::unique_ptr<Member>> members_;  // By seat.
  std::vector<std::unique_ptr<Seat::Counters>> counters_;
  std::uint64_t lives_ = 0;
  std::map<std::uint32_t, Names> names_;
  std::uint32_t last_names_ = 0;
  Threads threads_;
  std::int64_t moved_ns_ = 0;
  std::uint64_t lost_ = 0;
  Ticket lost_before_ = 0;

  // For a process that drives several GPUs.
  int world_size_ = 0;
  std::map<std::int64_t, std::int32_t> rank_by_stream_;
};

}  // namespace rankscope::nccl_plugin
