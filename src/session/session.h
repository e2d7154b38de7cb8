#pragma once

// Where the parts meet: a Config becomes a sink and a shipper, tied to the life of the process.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "base/fork.h"
#include "rankscope/config.h"
#include "rankscope/snapshot.h"

namespace rankscope::internal {

class Shipper;
struct Ending;

/// Null if `config` names no destination.
std::shared_ptr<MetricsSink> MakeSink(const Config& config);

/// From the start of recording to its stop. A process has one at a time, which its Recorders and
/// its guests, the sessions of the C interface, share. It stops when the last of them has left.
class Session {
 public:
  /// For a Recorder. It joins a session with the same destination, and replaces one that only
  /// guests hold. Null if `config` asks for nothing. Throws.
  static std::shared_ptr<Session> Join(const Config& config);

  /// For a Recorder, whose share `held` stands for. It may be called again.
  RowTotals Leave(std::atomic<bool>& held) noexcept;

  /// A guest shares whatever session there is, now or later, and starts one if there is none.
  static void AddGuest(const Config& config) noexcept;
  static void RemoveGuest() noexcept;

  static std::shared_ptr<Session> Current();

  /// False in the child of a fork, where its thread does not exist and its locks may be held.
  bool ours() const noexcept { return fork_generation_ == ForkGeneration(); }
  bool active() const noexcept { return ours() && !stopping_.load(); }
  std::string source() const;

  void SetEnabled(bool enabled) noexcept;
  void SetRank(int rank) noexcept;
  bool Flush(std::chrono::milliseconds timeout) noexcept;

 private:
  static std::shared_ptr<Session> Enter(const Config& config, bool guest);
  static std::shared_ptr<Session> Start(Config config);
  static void StopAtExit(std::optional<int> code);
  void Admit(const Config& config);
  RowTotals Stop(const Ending& ending) noexcept;

  const std::uint32_t fork_generation_ = ForkGeneration();
  Config config_;
  std::shared_ptr<Shipper> shipper_;
  int recorders_ = 0;      // Under the registry's mutex, like the next.
  bool given_up_ = false;  // It is about to stop, so no one may join.
  std::atomic<bool> stopping_{false};
  std::atomic<bool> stopped_{false};
  RowTotals totals_;
};

}  // namespace rankscope::internal
