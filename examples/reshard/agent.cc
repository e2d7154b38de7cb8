#include "agent.h"

#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "nccl_transport.h"
#include "worker.h"

namespace reshard {
namespace {

/// Ends the process without joining the workers, which may be waiting for the one that failed.
/// The recorder stops at `exit`, and reports what they had open.
[[noreturn]] void Die(const std::string& who, const std::exception& error) {
  static std::mutex only_one_exits;
  only_one_exits.lock();
  std::fprintf(stderr, "reshard: %s: %s\n", who.c_str(), error.what());
  std::exit(1);
}

struct WorkerThread {
  std::promise<void> loaded;
  std::promise<Program> program;
  WorkerResult result;
  std::thread thread;
};

Program AwaitProgram(WorkerThread& self) {
  // While it lasts, heartbeats show this wait and its op: that ties a stuck compile to its ranks.
  const auto wait = rankscope::WaitCounter("program").Measure();
  return self.program.get_future().get();
}

void RunWorker(const Launch& launch, int rank, const std::string& nccl_id, WorkerThread& self) {
  rankscope::Context context;
  context.op = launch.op;
  context.rank = rank;
  const rankscope::ContextScope tags(context);
  try {
    const std::unique_ptr<Transport> transport =
        nccl_id.empty()
            ? launch.fabric.Join(rank)
            : JoinNccl(nccl_id, rank, launch.job.ranks, launch.options.share_gpu ? 0 : rank);
    Worker worker(launch.job, launch.options, rank, *transport);
    self.loaded.set_value();
    self.result = worker.Run(AwaitProgram(self));
  } catch (const std::exception& error) {
    Die("rank " + std::to_string(rank), error);
  }
}

std::string AgreeOnTransport(const Launch& launch, std::size_t node, Channel& coordinator) {
  const std::string obstacle = launch.options.transport == TransportChoice::kSharedMemory
                                   ? "asked for with --transport"
                                   : WhyNotNccl(launch.options.share_gpu ? 1 : launch.job.ranks);
  const std::string id = obstacle.empty() && node == 0 ? MakeNcclId() : "";
  coordinator.Send(obstacle);
  coordinator.Send(id);
  return coordinator.Receive<std::string>();
}

}  // namespace

rankscope::Config ConfigFor(const char* role) {
  rankscope::Config config = rankscope::Config::FromEnv();
  config.role = role;
  config.rank.reset();  // A launcher's rank would describe the whole process.
  return config;
}

void RunAgent(const Launch& launch, std::size_t node, Channel& coordinator) {
  // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
  if (launch.options.share_gpu) setenv("NCCL_HOSTID", ("node" + std::to_string(node)).c_str(), 1);
  // Destroyed before `exit`, after which the GPU can no longer be asked for the last timings.
  const rankscope::Recorder recorder(ConfigFor("agent"));
  const std::vector<int>& ranks = launch.job.nodes[node];
  std::vector<WorkerThread> workers(ranks.size());
  try {
    const std::string nccl_id = AgreeOnTransport(launch, node, coordinator);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      workers[i].thread =
          std::thread(RunWorker, std::cref(launch), ranks[i], nccl_id, std::ref(workers[i]));
    }
    for (WorkerThread& worker : workers) worker.loaded.get_future().wait();
    coordinator.Send(true);
    for (WorkerThread& worker : workers) worker.program.set_value(coordinator.Receive<Program>());
    for (WorkerThread& worker : workers) worker.thread.join();
    for (const WorkerThread& worker : workers) coordinator.Send(worker.result);
  } catch (const std::exception& error) {
    Die("node " + std::to_string(node), error);
  }
}

}  // namespace reshard
