// A job on the C++ API. It forks its ranks, which talk through pipes and follow their scripts.
//
//   job SCRIPTS RANKS REPLICAS GIVES_STEP OUTER_SPAN
//
// Each rank prints when it ended its first step and its last.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "rankscope/call.h"
#include "rankscope/context.h"
#include "rankscope/recorder.h"

namespace {

using Clock = std::chrono::steady_clock;
using Kind = rankscope::CollectiveKind;
using std::chrono::nanoseconds;

constexpr int kMostRanks = 8;
constexpr std::uint64_t kBytes = 1 << 20;
enum Channel { kMessages, kWorld, kStage, kChannels };

int pipes[kChannels][kMostRanks][kMostRanks][2];  // By sender, then receiver.

struct Line {
  std::string action;
  std::string word;
  long ns = 0;
};

std::vector<std::vector<Line>> ReadSteps(const std::string& path) {
  std::vector<std::vector<Line>> steps;
  std::ifstream file(path);
  for (Line line; file >> line.action >> line.word >> line.ns;) {
    if (line.action == "step") {
      steps.emplace_back();
    } else {
      steps.back().push_back(line);
    }
  }
  return steps;
}

std::vector<int> Range(int first, int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

class Rank {
 public:
  Rank(int rank, int ranks, int replicas)
      : rank_(rank),
        everyone_(Range(0, ranks)),
        replicas_(Range(rank - rank % replicas, replicas)),
        world_("world", 1, rank, ranks, everyone_),
        stage_("stage", 2 + rank / replicas, rank % replicas, replicas, replicas_) {}

  void Meet() {
    Send(kWorld, everyone_, 0);
    Receive(kWorld, everyone_);
  }

  void Do(const Line& line) {
    if (line.action == "work") {
      const rankscope::ScopedTimer timer(line.word);
      std::this_thread::sleep_for(nanoseconds(line.ns));
    } else if (line.action == "wait") {
      Wait();
    } else {
      Communicate(line);
    }
  }

 private:
  struct Posted {
    rankscope::Call call;
    Channel channel;
    std::vector<int> senders;
  };

  void Communicate(const Line& line) {
    const bool posts = line.action.rfind("post_", 0) == 0;
    const std::string action = line.action.substr(posts ? 5 : 0);
    const bool on_stage = line.word == "stage";
    Kind kind = Kind::kAllReduce;
    Channel channel = on_stage ? kStage : kWorld;
    std::vector<int> receivers = on_stage ? replicas_ : everyone_;
    std::vector<int> senders = receivers;
    std::optional<int> peer;
    if (action != "all_reduce") {
      kind = action == "send" ? Kind::kSend : Kind::kRecv;
      channel = kMessages;
      peer = std::stoi(line.word);
      receivers = senders = {};
      (action == "send" ? receivers : senders).push_back(*peer);
    }
    const rankscope::Communicator& comm = on_stage ? stage_ : world_;
    if (posts) {
      posted_.push_back({rankscope::Call(comm, kind, kBytes, peer), channel, senders});
      Send(channel, receivers, line.ns);
    } else {
      const rankscope::CollectiveTimer timer(comm, kind, kBytes, peer);
      Send(channel, receivers, line.ns);
      Receive(channel, senders);
    }
  }

  void Wait() {
    for (Posted& posted : posted_) {
      posted.call.Block();
      Receive(posted.channel, posted.senders);
      posted.call.Finish();
    }
    posted_.clear();
  }

  // A message holds the time at which its transfer is over.
  void Send(Channel channel, const std::vector<int>& receivers, long transfer_ns) const {
    const Clock::time_point arrival = Clock::now() + nanoseconds(transfer_ns);
    for (const int receiver : receivers) {
      if (write(pipes[channel][rank_][receiver][1], &arrival, sizeof arrival) <= 0) std::abort();
    }
  }

  void Receive(Channel channel, const std::vector<int>& senders) const {
    for (const int sender : senders) {
      Clock::time_point arrival;
      if (read(pipes[channel][sender][rank_][0], &arrival, sizeof arrival) <= 0) std::abort();
      std::this_thread::sleep_until(arrival);
    }
  }

  int rank_;
  std::vector<int> everyone_;
  std::vector<int> replicas_;
  rankscope::Communicator world_;
  rankscope::Communicator stage_;
  std::vector<Posted> posted_;
};

void Run(int number, char** argv) {
  rankscope::Config config = rankscope::Config::FromEnv();
  config.rank = number;
  const rankscope::Recorder recorder(config);
  const auto steps = ReadSteps(std::string(argv[1]) + "/" + std::to_string(number));
  Rank rank(number, std::stoi(argv[2]), std::stoi(argv[3]));
  const bool gives_step = std::stoi(argv[4]) != 0;
  const bool outer_span = std::stoi(argv[5]) != 0;
  rank.Meet();
  nanoseconds warm{};
  for (std::size_t step = 0; step < steps.size(); ++step) {
    rankscope::Context context;
    if (gives_step) context.step = step;
    const rankscope::ContextScope scope(context);
    std::optional<rankscope::ScopedTimer> outer;
    if (outer_span) outer.emplace("iteration");
    for (const Line& line : steps[step]) rank.Do(line);
    if (step == 0) warm = Clock::now().time_since_epoch();
  }
  const nanoseconds end = Clock::now().time_since_epoch();
  std::printf("%ld %ld\n", warm.count(), end.count());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6 || std::stoi(argv[2]) > kMostRanks) return 2;
  for (auto& channel : pipes) {
    for (auto& sender : channel) {
      for (auto& ends : sender) {
        if (pipe(ends) != 0) return 1;
      }
    }
  }
  for (int rank = 0; rank < std::stoi(argv[2]); ++rank) {
    if (fork() == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      Run(rank, argv);
      return 0;
    }
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;
  return failed != 0;
}
