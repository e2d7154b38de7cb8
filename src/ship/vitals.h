#pragma once

// What heartbeats say of the process's use of CPUs, and of threads that make no progress.

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "wire/rows.h"

namespace rankscope::internal {

/// The kernel counts the wait for a CPU only by thread, in a file each. So all threads are read
/// only as often as a small share of a core allows, and in between just the busiest.
class CpuMeter {
 public:
  /// The totals so far, as a heartbeat's `cpu`.
  nlohmann::json Read();

 private:
  struct Thread {
    std::int64_t run_ns = 0;
    std::int64_t wait_ns = 0;
    std::int64_t wanted_ns = 0;  // How much the two rose between its last two readings.
    std::uint64_t round = 0;     // When it was last read.
  };

  /// Each returns the longest that one thread has waited since the last round.
  std::int64_t ReadAll();
  std::int64_t ReadOne(std::int32_t id);

  std::map<std::int32_t, Thread> threads_;
  std::vector<std::int32_t> busiest_;
  std::uint64_t round_ = 1;
  std::int64_t read_all_at_ns_ = 0;
  std::int64_t wait_ns_ = 0;
};

/// Makes the table `threads`. For each heartbeat, tell it of the threads, and then call List.
class ThreadWatch {
 public:
  void Note(std::int32_t thread, std::int64_t progress_ns, bool has_open);
  void Note(const PendingRow& row) { Note(row.thread, row.progress_ns, row.blocked != 0); }

  /// `progress_ns` is the process's.
  void List(std::int64_t progress_ns, const std::function<void(const ThreadRow&)>& add);

 private:
  struct Noted {
    std::int64_t progress_ns = 0;
    bool has_open = false;
  };
  struct Look {
    std::int64_t cpu_ns = -1;
    std::string name, state, syscall, file, stack;
  };

  static Look LookAt(std::int32_t thread);

  std::map<std::int32_t, Noted> noted_;
  std::map<std::int32_t, Look> looks_;  // Each holds until its thread has run again.
};

}  // namespace rankscope::internal
