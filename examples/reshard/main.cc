// The coordinator: it reads the job, starts the agents, compiles the plan and reports the result.

#include <rankscope/rankscope.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <exception>
#include <stdexcept>

#include "agent.h"
#include "cluster.h"
#include "compiler.h"
#include "job.h"
#include "options.h"
#include "shm_transport.h"

namespace reshard {
namespace {

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;

/// Returns whether every byte arrived.
bool Reshard(const Launch& launch, Cluster& cluster) {
  const auto began = std::chrono::steady_clock::now();
  rankscope::Operation operation("reshard", launch.op);
  rankscope::Context context;
  context.op = launch.op;
  const rankscope::ContextScope tags(context);

  const std::string obstacle = cluster.ChooseTransport();
  operation.SetAttribute("job", launch.job.name);
  operation.SetAttribute("transport", obstacle.empty() ? "nccl" : "shm");
  std::printf("op %s\n", launch.op.ToString().c_str());
  if (obstacle.empty()) {
    std::printf("transport: NCCL, timed with CUDA events\n");
  } else {
    std::printf("transport: shared memory, timed on the host (%s)\n", obstacle.c_str());
  }

  cluster.AwaitLoaded();
  const auto [plan, metrics] = Compile(launch.job, launch.options.faults.hang_pass);
  const std::size_t steps = plan.programs.front().size();
  operation.SetAttribute("steps", steps);
  std::printf("plan: %zu tensors over %d ranks in %zu steps, compiled in %.2f ms\n",
              launch.job.tensors.size(), launch.job.ranks, steps,
              static_cast<double>(metrics.duration_ns) / 1e6);

  cluster.Dispatch(plan);
  const WorkerResult result = cluster.Collect();
  const bool ok =
      result.wrong_bytes == 0 && result.sent_bytes == plan.sent_bytes * launch.options.repeat;
  operation.SetBytes(result.sent_bytes);
  operation.Finish(ok ? rankscope::Status::kOk : rankscope::Status::kFailed);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
  std::printf("sent %" PRIu64 " bytes; verified %" PRIu64 " bytes, %" PRIu64 " wrong\n",
              result.sent_bytes, result.verified_bytes, result.wrong_bytes);
  std::printf("%s in %.3f s; the agents used %.4f s of CPU\n", ok ? "done" : "FAILED",
              elapsed.count(), cluster.Join());
  return ok;
}

int Run(const Options& options, const Job& job) {
  const SharedFabric fabric(job);
  const Launch launch{job, options, fabric, rankscope::OpId::Random()};
  Cluster cluster(launch);
  // After the fork, so that each process has a recorder, and a source id, of its own.
  const rankscope::Recorder recorder(ConfigFor("coordinator"));
  return Reshard(launch, cluster) ? 0 : kExitFailed;
}

}  // namespace
}  // namespace reshard

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A run that hangs should still show how far it got.
  int failure = reshard::kExitBadInput;
  try {
    const reshard::Options options = reshard::ParseOptions(argc, argv);
    if (options.help) {
      std::fputs(reshard::kUsage, stdout);
      return 0;
    }
    const reshard::Job job = reshard::ReadJob(options.job_path);
    reshard::CheckRanks(options, job.ranks);
    if (options.share_gpu && job.nodes.size() != static_cast<std::size_t>(job.ranks)) {
      throw std::runtime_error("--share-gpu needs a job with one rank on each node");
    }
    failure = reshard::kExitFailed;
    return reshard::Run(options, job);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "reshard: %s\n", error.what());
    return failure;
  }
}
