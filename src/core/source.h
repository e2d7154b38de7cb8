#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "core/batcher.h"
#include "core/counter_sampler.h"
#include "core/ring_reader.h"
#include "core/row_writer.h"
#include "rankscope/config.h"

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

  /// Flushes, ends what is open as `unfinished`, and numbers the goodbye.
  void Finish(std::optional<std::int64_t> clock_max_ns);

  Batcher& batcher() noexcept { return batcher_; }

 private:
  /// Lists what is pending, and the communicators, in `state_`. False if the lists were cut.
  bool ListState();
  nlohmann::json Header(const char* type, bool whole, std::optional<std::int64_t> clock_max_ns);

  Batcher batcher_;
  RowWriter writer_;
  RingReader reader_;
  CounterSampler counters_;
  Encoder state_;
  std::string host_;
  std::string role_;
  int attempt_;
  std::int64_t started_ns_ = NowNs();
  Outbox::Entry goodbye_;
};

}  // namespace rankscope::internal
