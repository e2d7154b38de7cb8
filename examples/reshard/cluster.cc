#include "cluster.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace reshard {
namespace {

void Check(bool ok, const char* what) {
  if (!ok) throw std::system_error(errno, std::generic_category(), what);
}

double Seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

[[noreturn]] void ThrowEnded(std::size_t node, int status) {
  throw std::runtime_error("the agent of node " + std::to_string(node) +
                           (WIFSIGNALED(status)
                                ? " was ended by signal " + std::to_string(WTERMSIG(status))
                                : " exited with status " + std::to_string(WEXITSTATUS(status))));
}

}  // namespace

Cluster::Agent::~Agent() {
  if (pid == 0) return;
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

Cluster::Cluster(const Launch& launch) : launch_(launch) {
  const pid_t coordinator = getpid();
  for (std::size_t node = 0; node < launch.job.nodes.size(); ++node) {
    std::array<int, 2> ends{};
    Check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "socketpair");
    Channel childs_end(ends[1]);
    const pid_t pid = fork();
    Check(pid >= 0, "cannot start an agent");
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != coordinator) _exit(1);  // It died before the line above.
      close(ends[0]);
      RunAgent(launch, node, childs_end);
      std::exit(0);
    }
    agents_.push_back(std::make_unique<Agent>(pid, ends[0]));
  }
}

// Hearing them in turn would wait for ever on a live agent whose workers wait for a dead one's.
template <typename Talk>
void Cluster::HearFromEach(Talk talk) {
  std::vector<pollfd> sockets;
  sockets.reserve(agents_.size());
  for (const auto& agent : agents_) sockets.push_back({agent->channel.fd(), POLLIN, 0});
  for (std::size_t left = sockets.size(); left > 0;) {
    if (poll(sockets.data(), sockets.size(), -1) < 0) {
      Check(errno == EINTR, "poll");
      continue;
    }
    for (std::size_t node = 0; node < sockets.size(); ++node) {
      if (sockets[node].revents == 0) continue;
      try {
        talk(node, agents_[node]->channel);
      } catch (const Channel::Closed&) {
        ReportDeath(node);
      }
      sockets[node].fd = -1;
      --left;
    }
  }
}

void Cluster::ReportDeath(std::size_t node) {
  int status = 0;
  waitpid(std::exchange(agents_[node]->pid, 0), &status, 0);
  ThrowEnded(node, status);
}

std::string Cluster::ChooseTransport() {
  std::string obstacle;
  std::string nccl_id;
  HearFromEach([&](std::size_t, Channel& agent) {
    if (auto its = agent.Receive<std::string>(); !its.empty()) obstacle = std::move(its);
    nccl_id += agent.Receive<std::string>();
  });
  if (!obstacle.empty()) {
    if (launch_.options.transport == TransportChoice::kNccl) {
      throw std::runtime_error("--transport nccl: " + obstacle + "; use --transport shm");
    }
    nccl_id.clear();
  }
  for (const auto& agent : agents_) agent->channel.Send(nccl_id);
  return obstacle;
}

void Cluster::AwaitLoaded() {
  const auto wait = rankscope::WaitCounter("workers_loaded").Measure();
  HearFromEach([](std::size_t, Channel& agent) { agent.Receive<bool>(); });
}

void Cluster::Dispatch(const Plan& plan) {
  RANKSCOPE_SCOPE("dispatch");
  for (std::size_t node = 0; node < agents_.size(); ++node) {
    try {
      Channel& agent = agents_[node]->channel;
      for (const int rank : launch_.job.nodes[node]) agent.Send(plan.programs[rank]);
    } catch (const Channel::Closed&) {
      ReportDeath(node);
    }
  }
}

WorkerResult Cluster::Collect() {
  const auto wait = rankscope::WaitCounter("workers_done").Measure();
  WorkerResult total;
  HearFromEach([&](std::size_t node, Channel& agent) {
    for (std::size_t i = 0; i < launch_.job.nodes[node].size(); ++i) {
      const auto result = agent.Receive<WorkerResult>();
      total.sent_bytes = result.sent_bytes;
      total.verified_bytes += result.verified_bytes;
      total.wrong_bytes += result.wrong_bytes;
    }
  });
  return total;
}

double Cluster::Join() {
  double seconds = 0;
  for (std::size_t node = 0; node < agents_.size(); ++node) {
    int status = 0;
    rusage usage{};
    wait4(std::exchange(agents_[node]->pid, 0), &status, 0, &usage);
    if (status != 0) ThrowEnded(node, status);
    seconds += Seconds(usage.ru_utime) + Seconds(usage.ru_stime);
  }
  return seconds;
}

}  // namespace reshard
