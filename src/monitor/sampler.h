#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "monitor/sample.h"

namespace rankscope::monitor {

using Clock = std::chrono::steady_clock;

/// The next tick after a reading that lasted from `began` to `ended`, among `tick` plus multiples
/// of `interval`. Missed ticks are skipped, not made up for, and a slow source gets a rest.
Clock::time_point NextTick(Clock::time_point tick, Clock::duration interval,
                           Clock::time_point began, Clock::time_point ended);

/// Reads each source on a thread of its own, and hands the samples to the outputs.
/// Its methods are for one thread.
class Sampler {
 public:
  explicit Sampler(std::vector<std::unique_ptr<Output>> outputs) : outputs_(std::move(outputs)) {}

  void Start(std::string name, std::unique_ptr<Source> source, Clock::duration interval);

  /// Waits until each source has been read once, for at most `timeout`.
  void AwaitFirstReadings(Clock::duration timeout);

  /// Says which sources are blocked, and what no source has found. Call it now and then.
  void Supervise();

  /// Takes a last reading and closes the outputs, in about half a second at most. False if a
  /// thread is still stuck: this must then never be destroyed.
  bool Stop();

 private:
  struct Worker {
    std::string name;
    std::unique_ptr<Source> source;
    Clock::duration interval{};
    std::thread thread{};

    // Guarded by `mutex_`.
    std::optional<Clock::time_point> reading_since{};
    bool was_read = false;
    bool blocked = false;
    bool finished = false;
    std::string absent{};  ///< The reason, if its vendor has no GPU here.

    std::map<std::string, Note> notes{};  ///< Its own thread's: those of the sample before.
  };

  void Run(Worker& worker);
  void ReadOnce(Worker& worker);
  void Write(const Sample& sample);
  bool AwaitAll(bool Worker::*flag, Clock::duration timeout);

  std::mutex mutex_;
  std::condition_variable stop_requested_;
  std::condition_variable progress_;
  std::list<Worker> workers_;
  bool stopping_ = false;
  bool cancelled_ = false;  ///< The time for last readings is over.

  std::timed_mutex outputs_mutex_;
  std::vector<std::unique_ptr<Output>> outputs_;  ///< Empty once closed.
};

}  // namespace rankscope::monitor
