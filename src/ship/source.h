#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "rankscope/config.h"
#include "ship/batcher.h"
#include "ship/counter_sampler.h"
#include "ship/ring_reader.h"
#include "ship/row_writer.h"
#include "ship/vitals.h"

namespace rankscope::internal {

/// Turns what this process records into messages: batches, heartbeats and the goodbye.
/// It knows no sink and no thread. One caller at a time.
class Source {
 public:
  explicit Source(const Config& config);

  /// Returns how full the fullest ring was, from 0 to 1.
  double Drain() { return reader_.Drain(); }
  void SampleCounters() { counters_.Sample(writer_); }

  /// Puts all that is finished by now into the outbox.
  void Flush();

  Message Heartbeat(std::optional<std::int64_t> clock_max_ns);

  /// Notes for the goodbye what the extensions have pending. Call it before they stop and let go.
  void BeforeExtensionsStop() { ListExtensions(goodbye_state_); }

  /// Switches shipping off, flushes, ends what is open as `unfinished`, and numbers the goodbye.
  void Finish(std::optional<std::int64_t> clock_max_ns);

  void SetRank(int rank) { writer_.SetProcessRank(rank); }
  void SetRole(const std::string& role) { role_ = role; }

  Batcher& batcher() noexcept { return batcher_; }

 private:
  /// The tables of a heartbeat or goodbye.
  struct State {
    Encoder encoder;
    bool cut = false;
  };

  template <typename Lister>
  void List(State& state, Lister list);
  void ListExtensions(State& state);
  void ListOperations(State& state);
  void ListCalls(State& state);
  void ListThreads(State& state);
  void ListQuietThreads(State& state);
  nlohmann::json Header(const char* type, State& state, std::optional<std::int64_t> clock_max_ns);

  Batcher batcher_;
  RowWriter writer_;
  RingReader reader_;
  CounterSampler counters_;
  CpuMeter cpu_;
  ThreadWatch watch_;
  State heartbeat_state_;
  State goodbye_state_;
  std::string host_;
  std::string clock_id_;
  std::string role_;
  int attempt_;
  std::int64_t started_ns_ = NowNs();
  Outbox::Entry goodbye_;
};

}  // namespace rankscope::internal
