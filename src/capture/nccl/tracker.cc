#include "capture/nccl/tracker.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <new>
#include <thread>
#include <utility>

namespace rankscope::nccl_plugin {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kBusyPause{2};
constexpr milliseconds kIdlePause{20};

/// NCCL hears of a kernel's end a little after the program does.
constexpr std::int64_t kLastEndsNs = 20 * kMillisecondNs;

/// One thread publishes the rows of all communicators, in bursts.
constexpr std::size_t kSessionRingBytes = std::size_t{16} << 20;

constexpr Ticket kEventsAtOnce = 64;
constexpr std::size_t kMostRemembered = 4096;

/// Keeps a map from growing for ever.
template <typename Map>
void Trim(Map& map) {
  if (map.size() > kMostRemembered) map.erase(map.begin());
}

/// Signals are for the program's threads.
template <typename Body>
void StartThread(Body body) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restored(&before, restore);
  std::thread(body).detach();
}

}  // namespace

Tracker* Tracker::Create(const Settings& settings) noexcept {
  void* zeros =
      mmap(nullptr, sizeof(EventQueue), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (zeros == MAP_FAILED) return nullptr;
  // A child has its own. Were this one shared, NCCL's threads would copy each page after a fork.
  madvise(zeros, sizeof(EventQueue), MADV_DONTFORK);
  return new (std::nothrow) Tracker(settings, *static_cast<EventQueue*>(zeros));
}

std::optional<std::uint32_t> Tracker::Join(const char* label, std::uint64_t id, int rank,
                                           int size) {
  {
    const std::lock_guard lock(session_mutex_);
    const rankscope_defaults defaults = {sizeof(defaults), nullptr, kSessionRingBytes, 0, 0};
    if (session_ == nullptr) session_ = rankscope_session_open_with(&defaults);
    // The program may have switched recording off for now.
    const char* endpoint = std::getenv("RANKSCOPE_ENDPOINT");
    const bool wanted = rankscope_recording() != 0 || (endpoint != nullptr && *endpoint != '\0');
    if (!running_ && !wanted) return std::nullopt;
    if (!running_) StartThread([this] { Run(); });
    running_ = true;
  }

  const std::lock_guard lock(mutex_);
  Drain();  // A communicator may come back under the id of one that has just gone.
  if (members_.size() == kSeats) {
    rankscope_note("unseen NCCL calls", "only 4,096 communicators at a time are recorded");
    return std::nullopt;
  }
  std::uint32_t index = 0;
  while (members_.count(index) != 0) ++index;
  Seat& seat = seats[index];
  const Seat::Counters* old = seat.messages;
  const std::size_t needed = 2 * static_cast<std::size_t>(size);
  if (old == nullptr || old->size() < needed) {
    seat.messages = counters_.emplace_back(std::make_unique<Seat::Counters>(needed)).get();
  }
  for (std::atomic<std::int64_t>& last : *seat.messages) last.store(0, std::memory_order_relaxed);
  seat.collectives = 0;
  seat.finalized_after = Seat::kNever;

  auto member = std::make_unique<Member>(settings, label, id, rank, size);
  for (auto& [other_seat, other] : members_) {
    // No launcher knows the ranks of a process with several GPUs. Its largest communicator does.
    if (other->id() != id || other->rank() == rank || size < world_size_) continue;
    if (std::exchange(world_size_, size) < size) rank_by_stream_.clear();
    for (Member* sibling : {other.get(), member.get()}) {
      if (sibling->world_rank() < 0) sibling->SetWorldRank(sibling->rank(), /*guessed=*/true);
    }
  }
  members_[index] = std::move(member);
  seat.life = ++lives_;
  return index;
}

std::uint32_t Tracker::Describe(Names names) {
  const std::lock_guard lock(mutex_);
  names_[++last_names_] = std::move(names);
  Trim(names_);
  return last_names_;
}

void Tracker::Leave() {
  const std::lock_guard lock(session_mutex_);
  rankscope_session_close(std::exchange(session_, nullptr));
}

void Tracker::Run() {
  pthread_setname_np(pthread_self(), "rankscope-nccl");
#ifdef MADV_POPULATE_WRITE
  madvise(&queue, sizeof(queue), MADV_POPULATE_WRITE);  // Spares NCCL's threads the page faults.
#endif
  constexpr int kMostWaits = 100;  // For room. A very small ring never has enough.
  int waits = 0;
  for (milliseconds pause = kBusyPause;; std::this_thread::sleep_for(pause)) {
    const std::lock_guard lock(mutex_);
    const Ticket before = queue.read();
    const bool busy = Drain(/*patient=*/waits < kMostWaits);
    waits = busy && queue.read() == before ? waits + 1 : 0;
    pause = busy ? kBusyPause : std::min(2 * pause, kIdlePause);
  }
}

/// False if nothing has happened. If `patient`, it leaves events for whose rows there is no room.
bool Tracker::Drain(bool patient) {
  const Ticket first = queue.read();
  if (const std::uint64_t lost = queue.lost(); std::exchange(lost_, lost) != lost) {
    lost_before_ = queue.written();
    rankscope_watched_calls_dropped(lost_calls.exchange(0));
    rankscope_note("NCCL events",
                   "some were lost, since the plugin's thread fell behind: calls of that moment "
                   "are dropped or have no times");
  }
  const Ticket last = queue.written();
  const std::int64_t now_ns = rankscope_now_ns();
  const auto handle = [&](Ticket ticket, const Event& event) {
    try {
      Handle(ticket, event, now_ns);
    } catch (const std::bad_alloc&) {
      rankscope_watched_calls_dropped(event.what == What::kLaunched ? 1 : 0);
    }
  };
  for (Ticket upto = first; upto < last && queue.read() == upto;) {
    // The queue holds more than a ring does. But rows are better lost than events, which blind us.
    const bool can_wait = patient && last - upto < EventQueue::kEvents / 2;
    if (can_wait && rankscope_watcher_has_room() == 0) return true;
    upto = std::min(last, upto + kEventsAtOnce);
    queue.Drain(upto, handle);
  }
  const Ticket read = queue.read();
  const Ticket give_up = read >= lost_before_ ? std::exchange(lost_before_, 0) : 0;
  for (auto at = members_.begin(); at != members_.end();) {
    Member& member = *at->second;
    const bool finalized = seats[at->first].finalized_after.load() <= read;
    try {
      if (give_up != 0) member.GiveUp(give_up);
      member.Settle(now_ns);
      if (finalized) member.Finalize();
    } catch (const std::bad_alloc&) {
      rankscope_watched_calls_dropped(1);
    }
    at = finalized ? members_.erase(at) : std::next(at);
  }
  return read != first;
}

void Tracker::Handle(Ticket ticket, const Event& event, std::int64_t now_ns) {
  if (event.what == What::kGroupEnding || event.what == What::kGroupReturned) {
    GroupProgress& groups = threads_[static_cast<std::int32_t>(event.number)];
    (event.what == What::kGroupEnding ? groups.ending : groups.returned) = ticket;
    return Trim(threads_);
  }
  if (event.what == What::kAborting) {
    for (auto& [seat, member] : members_) {
      if (member->names() == event.number) member->Abort();
    }
    return;
  }
  const auto found = members_.find(event.seat);
  if (found == members_.end()) return;
  Member& member = *found->second;
  switch (event.what) {
    case What::kIssued:
      TellGpusApart(member, event.issued);
      return member.Issue(ticket, event);
    case What::kLaunched:
      return member.Launch(ticket, event);
    case What::kChannelBegan:
      moved_ns_ = now_ns;
      return member.ChannelBegan(event.stamp, now_ns);
    case What::kChannelEnded:
      moved_ns_ = now_ns;
      return member.ChannelEnded(event.stamp, now_ns);
    case What::kNetworkBegan:
    case What::kNetworkEnded:
      return member.Network(event.stamp.call, event.what == What::kNetworkBegan ? 1 : -1, now_ns);
    case What::kStepPosted:
      if (event.step.peer < member.size()) member.links().Posted(event.step);
      return;
    case What::kStepDone:
      return member.links().Done(event.step);
    case What::kNamed:
      if (const auto names = names_.find(event.number); names != names_.end()) {
        member.Name(event.number, names->second);
      }
      return;
    default:
      return;
  }
}

/// A stream belongs to one GPU, and so ties a smaller communicator's member to its world rank.
void Tracker::TellGpusApart(Member& member, const Issued& issued) {
  constexpr std::int64_t kLastDefaultStream = 2;  // These handles mean another stream on each GPU.
  if (issued.rank >= 0 && member.world_rank() != issued.rank && member.names() == 0) {
    member.SetWorldRank(issued.rank);
  }
  if (world_size_ == 0 || issued.stream <= kLastDefaultStream) return;
  if (member.knows_world_rank(world_size_)) {
    rank_by_stream_[issued.stream] = member.world_rank();
    Trim(rank_by_stream_);
  } else if (const auto found = rank_by_stream_.find(issued.stream);
             found != rank_by_stream_.end()) {
    member.SetWorldRank(found->second);
  }
}

void Tracker::List(rankscope_listing* listing) {
  const std::unique_lock lock = LockSoon();
  if (!lock) return;
  for (auto& [seat, member] : members_) member->List(listing, threads_, moved_ns_);
}

/// Gives up in the end: this very thread may hold the lock, if a signal's handler calls `exit`.
std::unique_lock<std::mutex> Tracker::LockSoon() {
  const std::int64_t deadline_ns = rankscope_now_ns() + kSecondNs / 2;
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!lock.try_lock() && rankscope_now_ns() < deadline_ns) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return lock;
}

void Tracker::Flush(std::int64_t deadline_ns) {
  deadline_ns = std::min(deadline_ns, rankscope_now_ns() + kLastEndsNs);
  const auto awaits_gpu = [](const auto& entry) { return entry.second->awaits_gpu(); };
  for (;; std::this_thread::sleep_for(kBusyPause)) {
    const std::unique_lock lock = LockSoon();
    if (!lock) return;
    Drain();
    if (std::none_of(members_.begin(), members_.end(), awaits_gpu)) return;
    if (rankscope_now_ns() >= deadline_ns) return;
  }
}

void Tracker::Stop() {
  const std::unique_lock lock = LockSoon();
  if (!lock) return;
  Drain();
  for (auto& [seat, member] : members_) member->Stop();
}

}  // namespace rankscope::nccl_plugin
