#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "rankscope/config.h"
#include "rankscope/export.h"
#include "rankscope/snapshot.h"

namespace rankscope {

/// Turns recording on for the whole process, and ships the rows from a thread of its own.
///
/// With nothing configured it is inert: no thread, socket or file. Recorders with the same endpoint
/// or sink, and the sessions of c.h, share one recording, which stops when the last of them does,
/// or when any thread calls `exit`. While a Recorder is active, one with another destination is
/// refused. In the child of a `fork` it is inert, and the child may start another. Any thread may
/// call its methods.
class RANKSCOPE_API Recorder {
 public:
  /// Throws ConfigError, unless `config.throw_on_error` is false.
  explicit Recorder(const Config& config);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// False when inert or stopped.
  bool active() const noexcept;

  /// The id in the `source` column. Empty when nothing is shipped.
  std::string source() const;

  /// Switches recording off or on. What began while on still ends as a row; counters, heartbeats
  /// and the numbering of collectives go on.
  void SetEnabled(bool enabled) noexcept;
  bool enabled() const noexcept;

  /// Waits until all rows that are finished by now are delivered. False if the time ran out.
  bool Flush(std::chrono::milliseconds timeout = std::chrono::seconds(2)) noexcept;

  /// Records what is still open as `unfinished`, delivers for at most `exit_timeout`, and writes
  /// the rest to the spool. Returns the final totals, also when called again. While others
  /// share the recording it only flushes, and returns the totals so far.
  RowTotals Stop() noexcept;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rankscope
