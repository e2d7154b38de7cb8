#include "gpu/poller.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <limits>
#include <utility>

#include "base/clock.h"
#include "base/thread.h"
#include "gpu/problems.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {
namespace {

using namespace std::chrono_literals;

// Timers never wake the thread, since that would be a system call. At the 5 us that a pair of
// records costs, one thread cannot use up the pool within the longest sleep.
constexpr std::chrono::milliseconds kShortestSleep = 1ms;
constexpr std::chrono::milliseconds kLongestSleep = 16ms;

constexpr std::int64_t kStuckNs = kSecondNs;
constexpr std::int64_t kRoomWaitNs = 200 * kMillisecondNs;
constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();
constexpr int kSlotsGrownEachSweep = 128;

}  // namespace

bool Poller::Start() noexcept {
  try {
    const Lock lock(mutex_);
    if (!running_) {
      if (thread_.joinable()) thread_.detach();  // It has left Run.
      thread_ = StartThread("rankscope-gpu", [this] { Run(); });
      running_ = true;
    }
    wanted_.store(true, std::memory_order_release);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Poller::Run() {
  Lock lock(mutex_);
  bound_ = false;
  std::chrono::milliseconds sleep = kShortestSleep;
  while (wanted_.load()) {
    const std::uint64_t asked = sweeps_asked_;
    const bool progressed = Sweep(lock);
    const Device::State state = device_.state();
    if (state != Device::State::kOpen) {
      Abandon(lock, state == Device::State::kFailed ? Status::kFailed : Status::kUnfinished,
              kNever);
    }
    backlog_.Tidy();
    sweeps_done_ = asked;
    changed_.notify_all();
    if (state == Device::State::kClosed && backlog_.streams().empty()) break;

    sleep = progressed ? kShortestSleep : std::min(2 * sleep, kLongestSleep);
    wake_.wait_for(lock, sleep, [&] { return sweeps_asked_ != asked || !wanted_.load(); });
  }
  backlog_.Tidy();
  wanted_.store(false);
  running_ = false;
  changed_.notify_all();
}

bool Poller::Sweep(Lock& lock) {
  backlog_.Admit();
  prepared_ = false;
  if (!MayCallDriver()) return false;

  bool progressed = false;
  for (Backlog::Stream& stream : backlog_.streams()) {
    bool blocked = false;
    // A stream runs in order, so nothing behind a slot that is still queued needs a query.
    for (Slot** link = &stream.first; *link != nullptr && (!blocked || (*link)->beside_previous);) {
      Slot& slot = **link;
      const Finding finding = Inspect(lock, stream, slot);
      blocked |= finding == Finding::kQueued;
      if (finding == Finding::kInterrupted) return progressed;
      if (finding == Finding::kResolved) {
        backlog_.Remove(stream, link);
        progressed = true;
      } else {
        link = &slot.next;
      }
    }
    stream.blocked = blocked;
  }
  behind_ = false;
  PublishUncertainty();
  return progressed;
}

Poller::Finding Poller::Inspect(Lock& lock, Backlog::Stream& stream, Slot& slot) {
  const Slot::Phase phase = slot.phase.load(std::memory_order_acquire);
  const bool ended = phase == Slot::Phase::kEnded;
  if (slot.reported) return ended ? Finding::kResolved : Finding::kRunning;
  if (phase == Slot::Phase::kNew || (!ended && slot.start_ns)) return Finding::kRunning;

  Timing timing;
  if (ended) {
    AwaitRoom(lock, slot, kNever);
    if (slot.reported) return Finding::kResolved;
    timing.status = slot.ending.status;
    if (!slot.ending.timed) {
      timing.start_ns = slot.start_ns.value_or(slot.work.enqueue_ns);
      backlog_.Report(stream, slot, timing);
      return Finding::kResolved;
    }
  }

  const Driver& driver = device_.driver();
  const std::int64_t enqueue_ns = slot.work.enqueue_ns;
  std::optional<std::int64_t> start_ns = slot.start_ns;
  const std::optional<CUresult> result = CallDriver(lock, [&] {
    CUresult stop = ended ? driver.event_query(slot.stop) : CUDA_ERROR_NOT_READY;
    if (stop == CUDA_SUCCESS) stop = driver.ElapsedNs(slot.start, slot.stop, timing.duration_ns);
    if (start_ns || (stop != CUDA_SUCCESS && stop != CUDA_ERROR_NOT_READY)) return stop;
    // The start is placed as soon as it is seen, while the anchor is near it.
    const CUresult start = stop == CUDA_SUCCESS ? stop : driver.event_query(slot.start);
    if (start != CUDA_SUCCESS) return start;
    start_ns = PlaceStart(slot, enqueue_ns);
    return stop;
  });
  if (!result || slot.reported) return Finding::kInterrupted;
  if (*result != CUDA_SUCCESS && *result != CUDA_ERROR_NOT_READY) {
    return HandleError(stream, slot, *result);
  }

  if (start_ns != slot.start_ns || *result == CUDA_SUCCESS) stream.progress_ns = NowNs();
  slot.start_ns = start_ns;
  if (*result == CUDA_ERROR_NOT_READY) return start_ns ? Finding::kRunning : Finding::kQueued;

  timing.start_ns = *start_ns;
  backlog_.Report(stream, slot, timing);
  return Finding::kResolved;
}

Poller::Finding Poller::HandleError(Backlog::Stream& stream, Slot& slot, CUresult result) {
  if (IsSticky(result)) {
    device_.Fail();
    return Finding::kInterrupted;
  }
  if (IsAbsence(result)) {
    device_.Close();
    return Finding::kInterrupted;
  }
  DropWork(slot.work, error_reason_);
  slot.reported = true;
  stream.progress_ns = NowNs();
  return Finding::kRunning;
}

bool Poller::MayCallDriver() const noexcept {
  return wanted_.load() && !holds_.any() && device_.state() == Device::State::kOpen;
}

template <typename Calls>
std::optional<CUresult> Poller::CallDriver(Lock& lock, Calls calls) {
  if (!MayCallDriver()) return std::nullopt;
  in_driver_since_ns_ = NowNs();
  lock.unlock();
  CUresult result = prepared_ ? CUDA_SUCCESS : Prepare();
  if (result == CUDA_SUCCESS) result = calls();
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
    // Before the lock, since this too calls the driver, and writes to a stderr that may be full.
    error_reason_ = ExplainError(device_.driver(), result);
  }
  lock.lock();
  in_driver_since_ns_.reset();
  if (holds_.any()) changed_.notify_all();
  return result;
}

/// Comes before a sweep's first driver call. An idle poller makes none at all, and so does not mind
/// the program tearing CUDA down.
CUresult Poller::Prepare() noexcept {
  const Driver& driver = device_.driver();
  const Device::Identity& identity = device_.identity();
  std::uint64_t id = 0;
  CUresult result = driver.ContextId(identity.context, id);
  if (result != CUDA_SUCCESS) return result;
  if (id != identity.context_id) return CUDA_ERROR_CONTEXT_IS_DESTROYED;

  if (!bound_) {
    // In this order: with no context current, even the exchange has been seen to create one.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    result = driver.ctx_push(identity.context);
    if (result == CUDA_SUCCESS) result = driver.exchange_capture_mode(&mode);
    if (result != CUDA_SUCCESS) return result;
    bound_ = true;
  }
  device_.Grow(kSlotsGrownEachSweep);
  prepared_ = true;
  return CUDA_SUCCESS;
}

std::int64_t Poller::PlaceStart(const Slot& slot, std::int64_t enqueue_ns) noexcept {
  const std::optional<std::int64_t> placed = anchor_.Place(device_.driver(), slot.start);
  const std::int64_t now_ns = NowNs();
  // With or without an anchor, it lies between the host's call and now.
  uncertainty_ns_ = placed ? anchor_.UncertaintyNs(now_ns) : now_ns - enqueue_ns;
  return std::clamp(placed.value_or(enqueue_ns), enqueue_ns, now_ns);
}

void Poller::PublishUncertainty() {
  constexpr std::int64_t kNegligibleNs = 100'000;  // What a second of drift may add.
  if (!uncertainty_ns_) return;
  const std::int64_t bound_ns = *std::exchange(uncertainty_ns_, {}) + kNegligibleNs;
  if (bound_ns <= published_uncertainty_ns_ && 8 * bound_ns > published_uncertainty_ns_) return;
  published_uncertainty_ns_ = 2 * bound_ns;  // Room to vary without a row each time.

  CounterRow row;
  row.time_ns = NowNs();
  row.name = "gpu_start_uncertainty_ns";
  row.kind = "gauge";
  row.device = device_.identity().uuid;
  row.value = static_cast<double>(published_uncertainty_ns_);
  Publish(row);
}

/// Gives the shipper time to make room for the slot's rows. True if the lock was let go.
bool Poller::AwaitRoom(Lock& lock, const Slot& slot, std::int64_t deadline_ns) {
  const std::size_t bytes = RowBytes(slot.work);
  if (CanPublish(bytes)) {
    ring_jammed_ = false;
    return false;
  }
  if (ring_jammed_) return false;  // Waiting did not help last time; Publish counts the drop.
  deadline_ns = std::min(deadline_ns, NowNs() + kRoomWaitNs);
  lock.unlock();
  while (!CanPublish(bytes) && NowNs() < deadline_ns) std::this_thread::sleep_for(kShortestSleep);
  lock.lock();
  ring_jammed_ = !CanPublish(bytes);
  return true;
}

/// Reports every slot without asking the driver. It frees none, so any thread may call it.
void Poller::Abandon(Lock& lock, Status status, std::int64_t deadline_ns) {
  const auto report_all = [&] {
    backlog_.Admit();
    for (Backlog::Stream& stream : backlog_.streams()) {
      for (Slot* slot = stream.first; slot != nullptr; slot = slot->next) {
        if (slot->reported) continue;
        if (AwaitRoom(lock, *slot, deadline_ns)) return false;  // The lists may have changed.
        Timing timing{slot->start_ns.value_or(slot->work.enqueue_ns), kNull<I64>, status};
        const bool ended = slot->phase.load(std::memory_order_acquire) == Slot::Phase::kEnded;
        if (ended && slot->ending.status == Status::kFailed) timing.status = Status::kFailed;
        backlog_.Report(stream, *slot, timing);
      }
    }
    return true;
  };
  while (!report_all()) {
  }
}

bool Poller::Stuck() const noexcept {
  return in_driver_since_ns_ && NowNs() - *in_driver_since_ns_ > kStuckNs;
}

template <typename Condition>
bool Poller::Await(Lock& lock, std::int64_t deadline_ns, Condition condition) {
  while (!condition()) {
    const std::chrono::nanoseconds left(deadline_ns - NowNs());
    if (left <= 0ns || Stuck()) return false;
    changed_.wait_for(lock, std::min<std::chrono::nanoseconds>(left, kLongestSleep));
  }
  return true;
}

void Poller::Flush(std::int64_t deadline_ns) {
  Lock lock(mutex_);
  const std::uint64_t sweep = ++sweeps_asked_;
  wake_.notify_one();
  Await(lock, deadline_ns, [&] { return !running_ || sweeps_done_ >= sweep; });
}

bool Poller::Quiesce(std::int64_t deadline_ns) {
  Lock lock(mutex_);
  const bool quiet = Await(lock, deadline_ns, [&] { return !in_driver_since_ns_; });
  behind_ |= holds_.pauses.load() > 0;  // What was last seen before an exit still stands.
  return quiet;
}

bool Poller::Stop(std::int64_t deadline_ns) {
  Lock lock(mutex_);
  // At exit the thread is left asleep, since ending it would run the driver's thread destructors.
  const bool halted = holds_.halted.load();
  if (!halted) {
    wanted_.store(false);
    wake_.notify_one();
  }
  Abandon(lock, Status::kUnfinished, deadline_ns);
  published_uncertainty_ns_ = 0;
  if (halted || !Await(lock, deadline_ns, [&] { return !running_; })) return false;
  backlog_.Tidy();
  std::thread ended = std::move(thread_);
  lock.unlock();
  if (ended.joinable()) ended.join();
  return true;
}

void Poller::DestroyHandles() noexcept {
  const Driver& driver = device_.driver();
  const Device::Identity& identity = device_.identity();
  std::uint64_t id = 0;
  if (driver.ContextId(identity.context, id) != CUDA_SUCCESS || id != identity.context_id) return;
  const ContextBinding binding(driver, identity.context);
  if (binding.result() != CUDA_SUCCESS) return;
  const RelaxedCapture relaxed(driver);
  device_.DestroyEvents();
  anchor_.Destroy(driver);
}

bool Poller::Reopen(const Device::Identity& identity) {
  const Lock lock(mutex_);
  if (running_ || device_.state() != Device::State::kClosed) return false;
  backlog_.Tidy();
  if (!device_.AllSlotsFree()) return false;
  anchor_ = {};
  published_uncertainty_ns_ = 0;
  device_.Open(identity);
  return true;
}

Poller::Health Poller::List(std::size_t from, std::size_t to,
                            const std::function<void(const PendingRow&)>& add) {
  const Lock lock(mutex_);
  backlog_.Admit();
  const Health health{Stuck(), behind_ && running_ && device_.state() == Device::State::kOpen};
  backlog_.List(from, to, !health.stuck && !health.behind && holds_.pauses.load() == 0, add);
  return health;
}

}  // namespace rankscope::internal::gpu
