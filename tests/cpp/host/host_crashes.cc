// Processes that end badly, for the black box; and two that strain the rings' pool.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "cpp/host/cases.h"
#include "rankscope/rankscope.h"

namespace {

using namespace std::chrono_literals;
using rankscope::CollectiveKind;
using rankscope::Communicator;
using rankscope::Config;
using rankscope::Recorder;
using rankscope::ScopedTimer;
using rankscope::test::Require;

void RecordScopes(const char* name, int count) {
  const rankscope::Name registered(name);
  for (int i = 0; i < count; ++i) ScopedTimer{registered};
}

void Kill() { raise(SIGKILL); }
void Fault() { raise(SIGSEGV); }
void Exit() { std::exit(3); }
void ExitAtOnce() { _exit(4); }
void Exec() { execlp("sleep", "sleep", "1.5", nullptr); }

/// It ends a few microseconds after it began to record, with one of everything open.
template <void (*End)()>
void Young() {
  const rankscope::Counter bytes("bytes");
  const Communicator world("world", 7, 0, 2, {0, 1});
  const Recorder recorder(Config::FromEnv());
  RecordScopes("done", 1000);
  bytes.Add(5);
  rankscope::Gauge("depth").Set(2.5);
  rankscope::Operation("loaded", rankscope::OpId(1)).SetAttribute("file", "a.bin");
  { const rankscope::CollectiveTimer done(world, CollectiveKind::kBarrier, 0); }
  const rankscope::Operation operation("train", rankscope::OpId(2));
  RANKSCOPE_SCOPE("outer");
  const rankscope::Call posted(world, CollectiveKind::kRecv, 8, 1, /*tag=*/3);
  const rankscope::CollectiveTimer call(world, CollectiveKind::kAllReduce, 64);
  End();
}

void SmallFiles() {
  const rlimit limit{1 << 20, 1 << 20};
  setrlimit(RLIMIT_FSIZE, &limit);
  Young<Exit>();
}

void InTurn() {
  Config config = Config::FromEnv();
  RANKSCOPE_SCOPE("unrecorded");
  const Communicator world("world", 7, 0, 1);
  std::vector<rankscope::Call> calls;
  for (const char* name : {"first", "second"}) {
    const Recorder recorder(config);
    RecordScopes(name, 10);
    calls.emplace_back(world, CollectiveKind::kBarrier, 0);
    config.ring_bytes *= 2;  // Which takes another pool.
  }
  const Recorder recorder(config);
  RecordScopes("third", 5000);
  Kill();
}

void FailAfterStopping() {
  Recorder recorder(Config::FromEnv());
  RecordScopes("done", 10);
  recorder.Stop();
  Exit();
}

void Fork() {
  const Recorder recorder(Config::FromEnv());
  const Communicator world("world", 7, 0, 1);
  const rankscope::Counter bytes("bytes");
  bytes.Add(5);
  rankscope::Gauge("depth").Set(2.5);
  RecordScopes("done", 10);
  {
    const rankscope::Operation operation("train", rankscope::OpId(2));
    RANKSCOPE_SCOPE("outer");
    const rankscope::Call posted(world, CollectiveKind::kBarrier, 0);
    if (fork() != 0) {
      wait(nullptr);
      Kill();
    }
  }  // The child ends what is the parent's.
  Config config = Config::FromEnv();
  config.role = "fork's child";
  const Recorder own(config);
  bytes.Add(1);
  RecordScopes("done", 20);
  const rankscope::Operation operation("child", rankscope::OpId(3));
  Fault();
}

void Burst() {
  const Recorder recorder(Config::FromEnv());
  std::this_thread::sleep_for(500ms);
  RecordScopes("burst", 200'000);
  Kill();
}

/// Prints the most KiB that were ever resident.
void BusyThreads() {
  Recorder recorder(Config::FromEnv());
  std::vector<std::thread> threads(256);
  std::atomic<std::size_t> done{0};
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      RecordScopes("busy", 40'000);
      for (++done; done < threads.size();) std::this_thread::sleep_for(20ms);
    });
  }
  for (std::thread& thread : threads) thread.join();
  recorder.Stop();
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  std::puts(word.c_str());
}

/// tests/python/support/kills.py knows this order. `count` is odd while an action is under way.
void Step(const Communicator& comm, rankscope::Name name, int step, volatile std::uint64_t& count) {
  rankscope::Context context;
  context.step = step;
  const rankscope::ContextScope tags(context);
  const auto act = [&](auto action) {
    count = count + 1;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    action();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    count = count + 1;
  };
  std::optional<rankscope::Operation> operation;
  std::optional<ScopedTimer> outer, inner;
  std::optional<rankscope::Call> posted;
  std::optional<rankscope::CollectiveTimer> blocking;
  act([&] { operation.emplace("operation", rankscope::OpId(step)); });
  act([&] { outer.emplace("outer"); });
  act([&] { posted.emplace(comm, CollectiveKind::kBroadcast, 8); });
  act([&] { inner.emplace(name); });
  act([&] { blocking.emplace(comm, CollectiveKind::kBarrier, 0); });
  act([&] { blocking.reset(); });
  act([&] { inner.reset(); });
  act([&] { posted.reset(); });
  act([&] { outer.reset(); });
  act([&] { operation.reset(); });
}

/// Two threads step until a timer kills them, at whichever instruction. The file LEDGER keeps how
/// far each came. The second makes a communicator for each step.
void KilledAtRandom() {
  const int file = open(std::getenv("LEDGER"), O_RDWR | O_CREAT, 0600);
  Require(ftruncate(file, 128) == 0, "a ledger");
  auto* counts = static_cast<std::uint64_t*>(mmap(nullptr, 128, PROT_WRITE, MAP_SHARED, file, 0));
  std::mt19937 random(std::stoi(std::getenv("SEED")));
  const auto last_step = static_cast<int>(random() % 4000);
  const itimerspec delay{{}, {0, 1 + long(random() % (random() % 2 == 0 ? 50'000 : 4'000'000))}};
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  Require(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0, "a timer");

  const Recorder recorder(Config::FromEnv());
  const auto work = [&](int rank) {
    rankscope::Context context;
    context.rank = rank;
    const rankscope::ContextScope tags(context);
    const Communicator lasting("lasting", 1'000'000, rank, 2);
    for (int step = 0;; ++step) {
      if (rank == 0 && step == last_step) timer_settime(timer, 0, &delay, nullptr);
      if (step % 200 == 199) std::this_thread::sleep_for(2ms);
      const rankscope::Name name("inner " + std::to_string(step / 10));
      if (rank == 0) Step(lasting, name, step, counts[0]);
      if (rank == 1) Step(Communicator("brief", step, 0, 1), name, step, counts[8]);
    }
  };
  std::thread(work, 1).detach();
  work(0);
}

}  // namespace

int main(int argc, char** argv) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  return rankscope::test::RunCase(argc, argv,
                                  {{"kill", Young<Kill>},
                                   {"fault", Young<Fault>},
                                   {"abort", Young<std::abort>},
                                   {"exit", Young<Exit>},
                                   {"_exit", Young<ExitAtOnce>},
                                   {"exec", Young<Exec>},
                                   {"small-files", SmallFiles},
                                   {"in-turn", InTurn},
                                   {"after-stop", FailAfterStopping},
                                   {"fork", Fork},
                                   {"burst", Burst},
                                   {"busy-threads", BusyThreads},
                                   {"random", KilledAtRandom}});
}
