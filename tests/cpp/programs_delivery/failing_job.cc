// Four forked ranks that step through an all-reduce over sockets, and their launcher.
//
//   failing_job FAULT THEN [RANK MICROSECONDS]
//
// FAULT befalls RANK, by default 2, or all ranks:
//   killed, cancelled, all_killed  the launcher signals it, or all, so long after their first step
//   segv, abort, exit0, exit1      in the scope `risky`
//   hang, all_hang, checkpoint     in a scope; `hang` and `operation` have a thread that ticks
//   operation, serve, steps, none  they hang in one, wait for work, step for ever, or finish
// THEN is what becomes of the rest: they `wait`, their calls `fail`, or they are killed after a
// number of milliseconds. When standard input ends, a job that would wait for ever is cancelled.
#include <rankscope/rankscope.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>

namespace {

constexpr int kRanks = 4;
constexpr int kFaultyStep = 6;

struct Job {
  std::string fault;
  std::string then;
  int victim = 2;
  std::array<std::array<int, kRanks>, kRanks> sockets{};  // From a rank to a peer.
  std::array<int, 2> ready{};
};

[[noreturn]] void Hang() {
  for (;;) pause();
}

bool AllReduce(const Job& job, int rank) {
  char byte = 0;
  for (const int socket : job.sockets.at(static_cast<std::size_t>(rank))) {
    if (socket != 0 && send(socket, &byte, 1, MSG_NOSIGNAL) != 1) return false;
  }
  for (const int socket : job.sockets.at(static_cast<std::size_t>(rank))) {
    if (socket != 0 && recv(socket, &byte, 1, 0) != 1) return false;
  }
  return true;
}

void Tick() {
  std::thread([] {
    for (;;) {
      { RANKSCOPE_SCOPE("report_metrics"); }
      usleep(300'000);
    }
  }).detach();
}

void Misbehave(const Job& job, bool is_victim) {
  const std::string& fault = job.fault;
  if (fault == "operation") {
    Tick();
    const rankscope::Operation operation(rankscope::Name("reshard"), rankscope::OpId(42));
    Hang();
  }
  if (fault == "all_hang") {
    RANKSCOPE_SCOPE("save");
    Hang();
  }
  if (!is_victim) return;
  RANKSCOPE_SCOPE("risky");
  if (fault == "segv") raise(SIGSEGV);
  if (fault == "abort") std::abort();
  if (fault == "exit0") std::exit(0);
  if (fault == "exit1") std::exit(1);
  if (fault == "hang") {
    Tick();
    Hang();
  }
  while (fault == "checkpoint") {
    RANKSCOPE_SCOPE("write_shard");
    usleep(50'000);
  }
}

int RunRank(const Job& job, int rank) {
  setenv("RANKSCOPE_RANK", std::to_string(rank).c_str(), 1);
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const rankscope::Communicator world("world", 1, rank, kRanks);
  for (int step = 0; step <= kFaultyStep || (job.fault != "none" && job.fault != "serve"); ++step) {
    rankscope::Context context;
    if (job.fault != "serve") context.step = step;
    const rankscope::ContextScope stepping(context);
    {
      RANKSCOPE_SCOPE("compute");
      usleep(2000);
    }
    if (step == kFaultyStep) Misbehave(job, rank == job.victim);
    rankscope::CollectiveTimer call(world, rankscope::CollectiveKind::kAllReduce, 1);
    if (!AllReduce(job, rank)) {
      if (job.then != "fail") Hang();
      call.Fail();
      return 1;
    }
    if (step == 0 && write(job.ready[1], "", 1) != 1) return 2;
  }
  if (job.fault == "serve") {
    RANKSCOPE_SCOPE("wait_for_request");
    Hang();
  }
  usleep(static_cast<useconds_t>(rank) * 200'000);
  return 0;
}

/// Returns the ranks' pids. The first is also their process group.
std::array<pid_t, kRanks> Start(Job& job) {
  for (std::size_t a = 0; a < kRanks; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      std::array<int, 2> pair{};
      socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data());
      job.sockets.at(a).at(b) = pair[0];
      job.sockets.at(b).at(a) = pair[1];
    }
  }
  const auto close_all_but = [&](std::size_t rank) {
    for (std::size_t other = 0; other < kRanks; ++other) {
      for (const int socket : job.sockets.at(other)) {
        if (other != rank && socket != 0) close(socket);
      }
    }
  };
  std::array<pid_t, kRanks> pids{};
  for (std::size_t rank = 0; rank < kRanks; ++rank) {
    pids.at(rank) = fork();
    if (pids.at(rank) == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      close_all_but(rank);
      std::exit(RunRank(job, static_cast<int>(rank)));
    }
    setpgid(pids.at(rank), pids[0]);
  }
  close_all_but(kRanks);
  return pids;
}

}  // namespace

int main(int argc, char** argv) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  Job job{argv[1], argv[2], argc > 3 ? std::stoi(argv[3]) : 2};
  if (pipe(job.ready.data()) != 0) return 2;
  const auto pids = Start(job);
  const pid_t victim = pids.at(static_cast<std::size_t>(job.victim));

  char byte = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    if (read(job.ready[0], &byte, 1) != 1) return 2;
  }
  if (argc > 4) usleep(static_cast<useconds_t>(std::stoi(argv[4])));
  if (job.fault == "killed") kill(victim, SIGKILL);
  if (job.fault == "cancelled") killpg(pids[0], SIGTERM);
  if (job.fault == "all_killed") killpg(pids[0], SIGKILL);
  if (job.then == "wait") {
    while (read(STDIN_FILENO, &byte, 1) > 0) continue;
    killpg(pids[0], SIGTERM);
  } else if (job.then != "fail") {
    waitpid(victim, nullptr, 0);
    usleep(static_cast<useconds_t>(std::stoi(job.then)) * 1000);
    killpg(pids[0], SIGKILL);
  }
  while (wait(nullptr) > 0) continue;
  return job.fault == "none" ? 0 : 1;
}
