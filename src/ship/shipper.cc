#include "ship/shipper.h"

#include <algorithm>
#include <future>
#include <limits>
#include <utility>

#include "base/fork.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/resources.h"
#include "base/thread.h"
#include "record/extension.h"
#include "record/switches.h"
#include "wire/message_file.h"

namespace rankscope::internal {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;

constexpr std::int64_t kRestAfterThrowNs = 100 * kMillisecondNs;
constexpr std::int64_t kWaitForNewsNs = 10 * kMillisecondNs;
constexpr int kWritesBetweenDrains = 4;
constexpr int kMaxSinkWarnings = 8;
constexpr std::string_view kSinkFailed = "the sink failed; rows wait in the buffer: ";

/// Beyond the exit timeout, for a spool that is slow to write.
constexpr std::chrono::seconds kSpoolGrace{1};

struct RunningShipper {
  std::mutex mutex;
  std::weak_ptr<Shipper> shipper;
};
ProcessLocal<RunningShipper> running;

void SetRunning(const std::shared_ptr<Shipper>& shipper) {
  RunningShipper& state = running.Get();
  const std::lock_guard lock(state.mutex);
  state.shipper = shipper;
}

/// Long enough to mean "for ever", and short enough to add to any clock.
nanoseconds Bounded(milliseconds timeout) {
  return std::clamp<milliseconds>(timeout, milliseconds(0), std::chrono::hours(24 * 365));
}

}  // namespace

std::shared_ptr<Shipper> Shipper::Start(const Config& config, std::shared_ptr<MetricsSink> sink) {
  HoldClosedStandardDescriptors();
  // A keeper can reach an endpoint, but not a sink of the host's.
  auto shipper = std::make_shared<Shipper>(config, std::move(sink), /*kept=*/!config.sink);
  Journal& journal = shipper->source_.journal();
  const Lock lock(shipper->mutex_);
  try {
    const SignalsBlocked blocked;  // The sink may start threads.
    shipper->sink_->Open(shipper->source());
    const auto begun = std::make_shared<std::promise<void>>();
    shipper->thread_ = StartThread("rankscope", [shipper, begun, &journal] {
      journal.ThreadBegins();
      begun->set_value();
      shipper->Run();
      journal.ThreadEnds();
    });
    if (journal.kept()) begun->get_future().wait();  // From then on the keeper sees any end.
  } catch (...) {
    journal.Withdraw();
    CommState::DeferFreeing(false);
    throw;
  }
  switches.shipping.store(true);
  SetRunning(shipper);
  return shipper;
}

void Shipper::DeliverRemains(const Config& config, std::shared_ptr<MetricsSink> sink,
                             JournalHead& dead, const Ending& ending) {
  Shipper shipper(config, std::move(sink), dead, ending);
  shipper.close_by_ = Clock::now() + config.exit_timeout;
  try {
    shipper.sink_->Open(shipper.source());
    shipper.Run();
  } catch (const ConfigError& error) {
    Warn(error.what());
  }
  if (!shipper.outbox().empty()) shipper.Spool(shipper.source_.batcher().Totals());
}

std::shared_ptr<Shipper> Shipper::Running() {
  RunningShipper& state = running.Get();
  const std::lock_guard lock(state.mutex);
  return state.shipper.lock();
}

void Shipper::Run() {
  Lock lock(mutex_);
  while (!abandoned_) {
    std::int64_t pause_ns = Pacer::kLongestNs;
    try {
      pause_ns = Step(lock);
    } catch (const std::exception&) {
      Warn("the shipper is out of memory, and tries again");
    }
    if (flushers_ > 0) changed_.notify_all();
    if (close_by_ && (outbox().empty() || sink_state_.absent || Clock::now() >= *close_by_)) {
      break;
    }
    if (pause_ns > 0) Sleep(lock, pause_ns);
  }
  const auto left = close_by_ && outbox().empty() ? *close_by_ - Clock::now() : nanoseconds();
  CallSink(lock, [&] {
    sink_->Close(std::max(milliseconds(0), std::chrono::duration_cast<milliseconds>(left)));
  });
  done_ = true;
  changed_.notify_all();
}

std::int64_t Shipper::Step(Lock& lock) {
  std::int64_t pause_ns = kWaitForNewsNs;
  if (!close_by_) {
    const std::int64_t now_ns = NowNs();
    pause_ns = pacer_.PauseNs(now_ns, source_.Drain());
    if (now_ns >= next_second_ns_) {
      next_second_ns_ = now_ns + kSecondNs;
      news_this_second_ = 0;
      source_.SampleCounters();
      outbox().Trim();
      ++heartbeats_wanted_;
    }
    pause_ns = std::min({pause_ns, next_second_ns_ - now_ns, source_.SealIfOld(now_ns)});
  }
  // A quiet process wakes mostly for its rings, and asking the sink would double what that costs.
  const bool quiet = !std::exchange(had_news_, false) && sink_state_.connected &&
                     sink_state_.news_descriptor >= 0 && outbox().empty() &&
                     heartbeats_done_ == heartbeats_wanted_;
  if (!quiet && Deliver(lock)) return 0;
  // Someone is waiting, so look again soon, unless the sink will say when.
  const bool told = sink_state_.connected && sink_state_.news_descriptor >= 0;
  return (close_by_ || flushers_ > 0) && !told ? std::min(pause_ns, Pacer::kWaryNs) : pause_ns;
}

void Shipper::Sleep(Lock& lock, std::int64_t pause_ns) {
  // With nothing to be confirmed, a beacon only serves the clock bound: two a second are enough.
  const bool wants_news =
      NowNs() >= sink_rests_until_ns_ && (!outbox().empty() || news_this_second_ < 2);
  const int descriptor = wants_news ? sink_state_.news_descriptor : -1;
  lock.unlock();
  const bool news = doorbell_.Wait(pause_ns, descriptor);
  lock.lock();
  had_news_ = news;
  if (news) ++news_this_second_;
}

template <typename Call>
bool Shipper::CallSink(Lock& lock, Call call) {
  bool failed = true;
  lock.unlock();
  try {
    call();
    failed = false;
  } catch (const std::exception& error) {
    WarnOfSink(kSinkFailed, error.what());
  } catch (...) {
    WarnOfSink(kSinkFailed, "an exception of an unknown type");
  }
  lock.lock();
  if (failed) sink_rests_until_ns_ = NowNs() + kRestAfterThrowNs;
  return !failed && !abandoned_;
}

void Shipper::WarnOfSink(std::string_view lead, std::string_view cause) noexcept try {
  // A sink whose text keeps changing must not flood the log.
  if (cause.empty() || cause == last_sink_warning_ || sink_warnings_ == kMaxSinkWarnings) return;
  ++sink_warnings_;
  last_sink_warning_ = cause;
  Warn(std::string(lead).append(cause));
} catch (const std::bad_alloc&) {
  return;
}

void Shipper::PollSink(Lock& lock) {
  SinkState state;
  const bool polled = CallSink(lock, [&] {
    state = sink_->Poll();
    WarnOfSink("", state.problem);
  });
  if (!polled) {
    sink_state_.connected = false;
    return;
  }
  if (state.acknowledged) outbox().Confirm(*state.acknowledged);
  if (state.connection != sink_state_.connection) {
    outbox().Rewind();
    ++heartbeats_wanted_;
    news_this_second_ = 0;
  }
  if (!state.acknowledged) state.window_bytes = std::numeric_limits<std::size_t>::max();
  sink_state_ = std::move(state);
}

bool Shipper::Write(Lock& lock, const Message& message) {
  bool taken = false;
  return CallSink(lock, [&] { taken = sink_->Write(message); }) && taken;
}

bool Shipper::Deliver(Lock& lock) {
  if (NowNs() < sink_rests_until_ns_) return false;
  PollSink(lock);
  if (!sink_state_.connected || (close_by_ && outbox().empty())) return false;

  if (heartbeats_done_ < heartbeats_wanted_) {
    if (!heartbeat_ || heartbeat_answers_ < heartbeats_wanted_) {
      heartbeat_ = source_.Heartbeat(sink_state_.clock_max_ns);
      heartbeat_answers_ = heartbeats_wanted_;
    }
    if (!Write(lock, *heartbeat_)) return false;
    heartbeats_done_ = heartbeat_answers_;
    heartbeat_.reset();
  }
  for (int writes = 0; writes < kWritesBetweenDrains; ++writes) {
    const Message* next = outbox().Next(sink_state_.window_bytes);
    if (next == nullptr || !Write(lock, *next)) return false;
    const std::uint64_t seq = next->seq;
    outbox().MarkWritten();
    if (!sink_state_.acknowledged) outbox().Confirm(seq);
  }
  return true;
}

void Shipper::SetRank(int rank) {
  const Lock lock(mutex_);
  source_.SetRank(rank);
}

void Shipper::SetRole(const std::string& role) {
  const Lock lock(mutex_);
  source_.SetRole(role);
}

bool Shipper::Flush(milliseconds timeout, bool unless_absent) {
  const auto deadline = Clock::now() + Bounded(timeout);
  const std::int64_t extension_deadline_ns = NowNs() + Bounded(timeout).count() / 2;
  ForEachExtension([&](Extension& extension) { extension.Flush(extension_deadline_ns); });
  Lock lock(mutex_);
  if (close_by_) return outbox().empty();
  source_.Flush();
  const std::uint64_t seq = outbox().next_seq();
  const std::uint64_t heartbeat = ++heartbeats_wanted_;
  const auto delivered = [&] { return outbox().oldest_seq() >= seq; };
  ++flushers_;
  doorbell_.Ring();
  changed_.wait_until(lock, deadline, [&] {
    return done_ || (unless_absent && sink_state_.absent) ||
           (delivered() && heartbeats_done_ >= heartbeat);
  });
  --flushers_;
  return delivered();
}

RowTotals Shipper::Measure(Footprint& footprint) {
  const Lock lock(mutex_);
  if (!close_by_) source_.Drain();
  footprint.buffer_bytes = outbox().bytes() + source_.batcher().encoder().bytes();
  footprint.buffer_limit_bytes = source_.batcher().buffer_limit_bytes();
  return source_.batcher().Totals();
}

RowTotals Shipper::Stop(const Ending& ending) {
  // On a thread of its own, so that the host leaves in time even if the spool's disk hangs, or it
  // is exiting from a signal handler that interrupted one of our locks.
  const auto task = std::make_shared<std::packaged_task<RowTotals()>>(
      [self = shared_from_this(), ending] { return self->Settle(ending); });
  std::future<RowTotals> totals = task->get_future();
  std::thread thread;
  try {
    thread = StartThread("rankscope-stop", [task] { (*task)(); });
  } catch (const std::system_error&) {
    return Settle(ending);
  }
  if (totals.wait_for(Bounded(exit_timeout_) + kSpoolGrace) == std::future_status::timeout) {
    thread.detach();
    throw std::runtime_error("stopping is stuck, and was given up; the last rows may be lost");
  }
  thread.join();
  return totals.get();
}

RowTotals Shipper::Settle(const Ending& ending) {
  const bool exiting = ending.time_ns.has_value();
  // The time is shared out: a quarter at most for GPU timers, and the end for the spool.
  const nanoseconds timeout = Bounded(exit_timeout_);
  const nanoseconds reserve = std::min<nanoseconds>(timeout / 4, milliseconds(150));
  const auto leave_by = Clock::now() + timeout - reserve;
  const std::int64_t start_ns = NowNs();
  ForEachExtension([&](Extension& extension) { extension.Flush(start_ns + timeout.count() / 8); });
  Lock lock(mutex_);
  source_.BeforeExtensionsStop();
  lock.unlock();
  ForEachExtension(
      [&](Extension& extension) { extension.Stop(start_ns + timeout.count() / 4, exiting); });
  SetRunning(nullptr);

  lock.lock();
  close_by_ = leave_by - reserve / 8;
  try {
    source_.Finish(sink_state_.clock_max_ns, ending);
  } catch (const std::exception& error) {
    Warn(Format("the last rows and the goodbye were lost: {}", error.what()));
  }
  doorbell_.Ring();
  changed_.wait_until(lock, leave_by, [&] { return done_; });
  abandoned_ = true;
  outbox().Trim();
  const bool done = done_;
  RowTotals totals = source_.batcher().Totals();
  if (!outbox().empty()) Spool(totals);
  source_.journal().NoteStopped(ending.exit_code.has_value());
  lock.unlock();
  if (done) {
    thread_.join();
  } else {
    thread_.detach();
  }
  return totals;
}

void Shipper::Spool(const RowTotals& totals) {
  std::string outcome = "set RANKSCOPE_SPOOL to keep such rows";
  if (!spool_.empty()) {
    try {
      MessageFile file(spool_, source_id_);
      file.Append(source_.Heartbeat(sink_state_.clock_max_ns));
      Message message;
      for (std::uint64_t seq = outbox().oldest_seq(); seq < outbox().next_seq(); ++seq) {
        outbox().Read(seq, message);
        file.Append(message);
      }
      outcome = Format("they are in {}, for `rankscope import`", file.path());
    } catch (const std::exception& error) {
      outcome = Format("the spool failed: {}", error.what());
    }
  }
  if (totals.unconfirmed + totals.dropped == 0) return;
  Warn(Format("{} of {} rows were not confirmed at exit, and {} dropped before; {}",
              totals.unconfirmed, totals.recorded, totals.dropped, outcome));
}

}  // namespace rankscope::internal
