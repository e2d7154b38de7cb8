#pragma once

#include <cstdint>

#include "job.h"
#include "layout.h"
#include "options.h"
#include "program.h"
#include "transport.h"

namespace reshard {

struct WorkerResult {
  std::uint64_t sent_bytes = 0;  ///< By all ranks, as the collectives summed it.
  std::uint64_t verified_bytes = 0;
  std::uint64_t wrong_bytes = 0;
};

/// One rank. Its thread's context should already name the operation and the rank.
class Worker {
 public:
  /// Makes the rank's old shards. `options` and `transport` must outlive the worker.
  Worker(const Job& job, const Options& options, int rank, Transport& transport);

  /// Runs the program with the other ranks, and checks every byte of the new shards.
  WorkerResult Run(const Program& program);

 private:
  std::uint64_t RunStep(const Step& step, bool half_way);

  const Options& options_;
  int rank_;
  Transport& transport_;
  Layout layout_;
  rankscope::Counter sent_bytes_{"sent_bytes"};
};

}  // namespace reshard
