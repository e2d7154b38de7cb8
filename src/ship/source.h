#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "rankscope/config.h"
#include "ship/batcher.h"
#include "ship/counter_sampler.h"
#include "ship/journal.h"
#include "ship/ring_reader.h"
#include "ship/row_writer.h"
#include "ship/vitals.h"

namespace rankscope::internal {

/// Turns what this process records into messages: batches, heartbeats and the goodbye.
/// It knows no sink and no thread. One caller at a time.
class Source {
 public:
  /// With `kept` it has a black box, if a keeper is there.
  Source(const Config& config, bool kept);

  /// Goes on from where a dead process's was, up to its goodbye. Its box must have been revived.
  Source(const Config& config, JournalHead& dead, Ending ending);

  /// Returns how full the fullest ring was, from 0 to 1.
  double Drain();

  /// Call it once a second.
  void SampleCounters();

  /// Returns how long the open batch, if there still is one, may go on waiting.
  std::int64_t SealIfOld(std::int64_t now_ns);

  /// Puts all that is finished by now into the outbox.
  void Flush();

  Message Heartbeat(std::optional<std::int64_t> clock_max_ns);

  /// Notes for the goodbye what the extensions have pending. Call it before they stop and let go.
  void BeforeExtensionsStop() { ListExtensions(goodbye_state_); }

  /// Switches shipping off, flushes, ends what is open as `unfinished`, and numbers the goodbye.
  void Finish(std::optional<std::int64_t> clock_max_ns, const Ending& ending);

  void SetRank(int rank);
  void SetRole(const std::string& role);

  Journal& journal() noexcept { return journal_; }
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

  /// Saves a checkpoint. No message may be sent before one has covered it, or recovery would give
  /// its number to other rows.
  void Commit();
  void CommitIfDue();
  void Transfer(Archive& archive, JournalHead* dead);
  void ListSavedExtensions(State& state);

  std::int64_t Now() const noexcept { return dead_ns_ ? *dead_ns_ : NowNs(); }
  void AddEnding(nlohmann::json& header) const;

  Journal journal_;
  bool committing_ = journal_.kept();
  std::uint64_t committed_seq_ = 0;
  std::optional<std::int64_t> dead_ns_;
  Ending ending_;
  std::vector<std::vector<char>> extension_rows_;  // Packed, from the last heartbeat.
  std::int64_t extension_rows_ns_ = 0;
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
  std::size_t collectors_;
  std::string first_collector_;  // Of a list, unless that is this source's own.
  std::string program_;
  int pid_;
  std::string role_;
  int attempt_;
  std::int64_t started_ns_ = NowNs();
  Message goodbye_;  // Its `seq` is 0 until there is one.
};

}  // namespace rankscope::internal
