// A job whose ranks are forked, and whose launcher's variables can be anything.
//
//   forked_job fine|slow|hang ODD_RANK NAME=v0,v1,...
//
// Each NAME is set to its value for each rank, and the longest list gives the job's size; a single
// value is for all. Besides the library's variables it reads:
//   COMM_ID  the communicator's id       MEMBERS=1  the communicator lists its members
//   MUTE=1   the rank reports nothing    HELPER=1   the rank forks a helper that dies unannounced
//   ROOTED=1 the calls are broadcasts, which can be judged only by arrival times
// A hung job ends when its standard input does.
#include <pthread.h>
#include <rankscope/rankscope.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kSteps = 16;
constexpr int kHangsAtStep = 3;

int Setting(const char* name, int otherwise = 0) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

pthread_barrier_t* SharedBarrier(int size) {
  auto* barrier = static_cast<pthread_barrier_t*>(mmap(nullptr, sizeof(pthread_barrier_t),
                                                       PROT_READ | PROT_WRITE,
                                                       MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(barrier, &shared, static_cast<unsigned>(size));
  return barrier;
}

void RunHelper() {
  if (fork() != 0) return;
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  { RANKSCOPE_SCOPE("fetch"); }
  usleep(500'000);
  _exit(0);
}

void RunRank(const std::string& mode, int rank, int size, bool odd, pthread_barrier_t* barrier) {
  std::optional<rankscope::Recorder> recorder;
  if (Setting("MUTE") == 0) recorder.emplace(rankscope::Config::FromEnv());
  if (Setting("HELPER") != 0) RunHelper();
  if (mode == "hang") {
    std::thread([] {
      char byte = 0;
      while (read(STDIN_FILENO, &byte, 1) > 0) continue;
      _exit(0);
    }).detach();
  }
  std::vector<int> members(static_cast<std::size_t>(Setting("MEMBERS") * size));
  std::iota(members.begin(), members.end(), 0);
  rankscope::Communicator world("world", static_cast<std::uint64_t>(Setting("COMM_ID", 1)), rank,
                                size, members);
  const auto kind = Setting("ROOTED") != 0 ? rankscope::CollectiveKind::kBroadcast
                                           : rankscope::CollectiveKind::kAllReduce;
  for (int step = 0; step < kSteps; ++step) {
    {
      RANKSCOPE_SCOPE("load");
      usleep(odd && mode == "slow" ? 70'000 : 10'000);
      while (odd && mode == "hang" && step == kHangsAtStep) pause();
    }
    const rankscope::CollectiveTimer call(world, kind, 4096);
    pthread_barrier_wait(barrier);
  }
  while (wait(nullptr) > 0) continue;
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::vector<std::string>> variables;
  int size = 0;
  for (int i = 3; i < argc; ++i) {
    std::istringstream text(argv[i]);
    std::string name;
    std::getline(text, name, '=');
    for (std::string value; std::getline(text, value, ',');) variables[name].push_back(value);
    size = std::max(size, static_cast<int>(variables[name].size()));
  }
  pthread_barrier_t* barrier = SharedBarrier(size);
  for (int rank = 0; rank < size; ++rank) {
    if (fork() != 0) continue;
    for (const auto& [name, values] : variables) {
      setenv(name.c_str(), values[static_cast<std::size_t>(rank) % values.size()].c_str(), 1);
    }
    RunRank(argv[1], rank, size, rank == std::stoi(argv[2]), barrier);
    return 0;
  }
  while (wait(nullptr) > 0) continue;
}
