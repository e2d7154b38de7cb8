#include "monitor/sampler.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/notices.h"
#include "base/thread.h"

namespace rankscope::monitor {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kBlockedAfter = 5s;
constexpr Clock::duration kShortestGap = 10ms;  // Over less, a rate is mostly noise.
constexpr int kGpuVendors = 2;
constexpr std::string_view kBlocked = "blocked for over 5 s; the other readings go on";

void Announce(const std::string& subject, const Note& note) {
  internal::SetNote(subject, note.reason);
  if (note.kind == Note::Kind::kProblem) internal::Warn(subject + ": " + note.reason);
}

/// A problem that has passed keeps its note, which explains the gap that it left.
void Withdraw(const std::string& subject, const Note& note) {
  internal::SetNote(subject, note.kind == Note::Kind::kProblem ? "earlier: " + note.reason : "");
}

}  // namespace

Clock::time_point NextTick(Clock::time_point tick, Clock::duration interval,
                           Clock::time_point began, Clock::time_point ended) {
  const Clock::time_point earliest =
      std::max(began + interval / 2, ended + std::min<Clock::duration>(ended - began, 1s));
  return tick + ((earliest - tick) / interval + 1) * interval;
}

void Sampler::Start(std::string name, std::unique_ptr<Source> source, Clock::duration interval) {
  const std::lock_guard lock(mutex_);
  Worker& worker = workers_.emplace_back(Worker{std::move(name), std::move(source), interval});
  try {
    worker.thread = internal::StartThread(worker.name.c_str(), [this, &worker] { Run(worker); });
  } catch (const std::exception& error) {
    Announce(worker.name, {Note::Kind::kProblem, std::string("no thread: ") + error.what()});
    workers_.pop_back();
  }
}

void Sampler::Run(Worker& worker) {
  Clock::time_point tick = Clock::now();
  for (bool last = false;;) {
    const Clock::time_point began = Clock::now();
    ReadOnce(worker);
    if (last) break;
    const Clock::time_point ended = Clock::now();
    tick = NextTick(tick, worker.interval, began, ended);
    std::unique_lock lock(mutex_);
    last = stop_requested_.wait_until(lock, tick, [&] { return stopping_; });
    lock.unlock();
    if (last) std::this_thread::sleep_until(ended + kShortestGap);
  }
  const std::lock_guard lock(mutex_);
  worker.finished = true;
  progress_.notify_one();
}

void Sampler::ReadOnce(Worker& worker) {
  std::unique_lock lock(mutex_);
  if (cancelled_) return;
  worker.reading_since = Clock::now();
  lock.unlock();

  Sample sample;
  try {
    worker.source->Read(sample);
  } catch (const std::exception& error) {
    sample.AddNote(worker.name, Note::Kind::kProblem, error.what());
  }

  lock.lock();
  if (cancelled_) return;
  worker.reading_since.reset();
  const bool was_blocked = std::exchange(worker.blocked, false);
  const auto own = sample.notes.find(worker.name);
  const bool absent = own != sample.notes.end() && own->second.kind == Note::Kind::kAbsent;
  worker.absent = absent ? own->second.reason : "";
  lock.unlock();

  if (was_blocked) worker.notes[worker.name] = {Note::Kind::kProblem, std::string(kBlocked)};
  for (const auto& [subject, note] : worker.notes) {
    if (sample.notes.count(subject) == 0) Withdraw(subject, note);
  }
  for (const auto& [subject, note] : sample.notes) {
    const auto old = worker.notes.find(subject);
    if (old == worker.notes.end() || old->second.reason != note.reason) Announce(subject, note);
  }
  worker.notes = sample.notes;
  Write(sample);

  lock.lock();
  if (!std::exchange(worker.was_read, true)) progress_.notify_one();
}

void Sampler::Write(const Sample& sample) {
  const std::lock_guard lock(outputs_mutex_);
  for (const std::unique_ptr<Output>& output : outputs_) output->Write(sample);
}

bool Sampler::AwaitAll(bool Worker::*flag, Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return progress_.wait_for(lock, timeout, [&] {
    return std::all_of(workers_.begin(), workers_.end(), [&](const Worker& w) { return w.*flag; });
  });
}

void Sampler::AwaitFirstReadings(Clock::duration timeout) {
  AwaitAll(&Worker::was_read, timeout);
  Supervise();
}

void Sampler::Supervise() {
  const std::lock_guard lock(mutex_);
  std::string no_gpu = "no GPU to read";
  int vendors_absent = 0;
  for (Worker& worker : workers_) {
    if (worker.reading_since && Clock::now() - *worker.reading_since > kBlockedAfter &&
        !std::exchange(worker.blocked, true)) {
      Announce(worker.name, {Note::Kind::kProblem, std::string(kBlocked)});
    }
    if (worker.absent.empty()) continue;
    no_gpu.append("; ").append(worker.absent);
    ++vendors_absent;
  }
  // Nearly every node lacks one vendor, so that alone is not worth a warning.
  if (vendors_absent == kGpuVendors) internal::Warn(no_gpu);
}

bool Sampler::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_all();
  bool clean = AwaitAll(&Worker::finished, 400ms);
  Sample unanswered;
  if (!clean) {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    for (Worker& worker : workers_) {
      if (worker.reading_since && (worker.blocked || !worker.was_read)) {
        unanswered.AddNote(worker.name, Note::Kind::kProblem,
                           worker.blocked ? kBlocked : "no answer before the monitor stopped");
      }
      worker.source->Cancel();
    }
    lock.unlock();
    clean = AwaitAll(&Worker::finished, 200ms);
  }
  for (const auto& [subject, note] : unanswered.notes) Announce(subject, note);

  if (const std::unique_lock lock(outputs_mutex_, 200ms); lock) {
    for (const std::unique_ptr<Output>& output : outputs_) {
      output->Write(unanswered);
      output->Close();
    }
    outputs_.clear();
  }
  if (!clean) return false;
  for (Worker& worker : workers_) worker.thread.join();
  return true;
}

}  // namespace rankscope::monitor
