#pragma once

#include <rankscope/rankscope.h>

#include "channel.h"
#include "job.h"
#include "options.h"
#include "shm_transport.h"

// What the coordinator and an agent say to each other, in order:
//
//   agent        string: why NCCL cannot be used, or empty; string: the NCCL id, from node 0
//   coordinator  string: the NCCL id, or empty for shared memory
//   agent        bool: the workers have loaded their shards
//   coordinator  a Program for each of the node's ranks
//   agent        a WorkerResult for each

namespace reshard {

/// What an agent inherits from the coordinator.
struct Launch {
  const Job& job;
  const Options& options;
  const SharedFabric& fabric;
  rankscope::OpId op;
};

/// The life of a node's process: a worker thread for each of its ranks. A failure ends the process.
void RunAgent(const Launch& launch, std::size_t node, Channel& coordinator);

/// The environment's telemetry settings, for a process that is no single rank.
rankscope::Config ConfigFor(const char* role);

}  // namespace reshard
