#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "agent.h"
#include "channel.h"
#include "program.h"
#include "worker.h"

namespace reshard {

/// The coordinator's hold on the agents. They never outlive it, however its process ends.
/// The methods throw std::runtime_error when an agent has died. Call them in this order.
class Cluster {
 public:
  /// Forks an agent for each node. The process must have no other thread yet.
  explicit Cluster(const Launch& launch);

  /// Returns why NCCL is not used, or nothing if it is.
  std::string ChooseTransport();

  /// Waits until all ranks have loaded their shards.
  void AwaitLoaded();

  /// Sends each rank its program.
  void Dispatch(const Plan& plan);

  /// Waits for the results, and adds them up.
  WorkerResult Collect();

  /// Waits for the agents to exit. Returns the seconds of CPU that they used.
  double Join();

 private:
  struct Agent {
    Agent(pid_t process, int fd) : pid(process), channel(fd) {}
    ~Agent();

    pid_t pid;  ///< 0 once it has been waited for.
    Channel channel;
  };

  /// Calls talk(node, channel) for each agent, as soon as that one has something to say.
  template <typename Talk>
  void HearFromEach(Talk talk);

  [[noreturn]] void ReportDeath(std::size_t node);

  const Launch& launch_;
  std::vector<std::unique_ptr<Agent>> agents_;
};

}  // namespace reshard
