// What hosts do to a library: fork, exit, start threads, step the clock, plug in a bad sink.

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cpp/host/cases.h"
#include "rankscope/rankscope.h"

namespace {

using rankscope::Config;
using rankscope::Recorder;
using rankscope::ScopedTimer;
using rankscope::test::Require;
using std::chrono::milliseconds;

std::atomic<int> wall_clock_step_s{0};

void RecordScopes(const char* name, int count) {
  for (int i = 0; i < count; ++i) ScopedTimer{name};
}

void Reap(pid_t child) {
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0, "the child ends well");
}

void ForkUnderLoad() {
  const Recorder recorder(Config::FromEnv());
  const rankscope::Counter before("before");
  before.Add(5);
  std::atomic<bool> stop{false};
  std::thread load([&] {
    for (std::uint64_t round = 0; !stop; ++round) {
      const rankscope::Communicator comm("load", round, 0, 1);
      RecordScopes("load", 10);
      rankscope::TakeSnapshot();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  for (int round = 0; round < 30; ++round) {
    pid_t child = 0;
    {
      const rankscope::Operation operation("across the fork", rankscope::OpId(round));
      RANKSCOPE_SCOPE("across the fork");
      RecordScopes("before the fork", 10);
      child = fork();
    }
    if (child != 0) {
      Reap(child);
      continue;
    }
    Require(!recorder.active(), "the parent's recorder is inert in the child");
    RecordScopes("child without a recorder", 10);
    if (round % 2 == 0) std::exit(0);
    Config config = Config::FromEnv();
    config.role = "child";
    const Recorder own(config);
    const rankscope::Communicator comm("child", 1, 0, 1);
    before.Add(1);
    RecordScopes("child", 10);
    std::exit(0);
  }
  stop = true;
  load.join();
}

void ChildDestroysTheParentsRecorder() {
  const Recorder recorder(Config::FromEnv());
  RecordScopes("parent", 10);
  const pid_t child = fork();
  if (child == 0) return;
  Reap(child);
  RecordScopes("parent", 10);
}

template <void (*Exit)(int)>
void ExitFromAThread() {
  const Recorder recorder(Config::FromEnv());
  RANKSCOPE_SCOPE("main");
  std::thread([] {
    for (;; std::this_thread::sleep_for(milliseconds(1))) RecordScopes("bystander", 10);
  }).detach();
  std::thread([] {
    RecordScopes("leaver", 10);
    Exit(3);
  }).join();
}

void ShortThreads() {
  const Recorder recorder(Config::FromEnv());
  struct RecordsWhenDestroyed {
    ~RecordsWhenDestroyed() { RANKSCOPE_SCOPE("thread_local destructor"); }
  };
  for (int round = 0; round < 2500; ++round) {
    std::vector<std::thread> threads(4);
    for (std::thread& thread : threads) {
      thread = std::thread([] {
        thread_local const RecordsWhenDestroyed last;
        RANKSCOPE_SCOPE("short");
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  std::printf("%zu\n", rankscope::TakeSnapshot().footprint.rings);
}

void ClockSteppedBack() {
  Recorder recorder(Config::FromEnv());
  const std::time_t before = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  {
    RANKSCOPE_SCOPE("across");
    wall_clock_step_s = -3600;
    Require(std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()) < before,
            "the wall clock went back");
    Require(recorder.Flush(std::chrono::seconds(30)), "a flush still ends");
    std::this_thread::sleep_for(milliseconds(20));
  }
  RANKSCOPE_SCOPE("after");
}

template <void (*Misbehave)()>
void BadSink() {
  struct Sink : rankscope::MetricsSink {
    bool Write(const rankscope::Message&) override {
      Misbehave();
      return false;
    }
  };
  Config config = Config::FromEnv();
  config.sink = std::make_shared<Sink>();
  const Recorder recorder(config);
  RecordScopes("row", 1000);
}

void Throw() { throw std::runtime_error("the database is down"); }
void Block() { pause(); }

void StartAndStopOften() {
  for (int round = 0; round < 1000; ++round) {
    Recorder recorder(Config::FromEnv());
    RecordScopes("row", 1);
    Require(recorder.Stop().recorded == 1, "each recorder has its own row");
  }
}

void LongRecording() {
  Recorder recorder(Config::FromEnv());
  for (int round = 0; round < 270; ++round) {
    RecordScopes("row", 20'000);
    recorder.Flush(std::chrono::seconds(30));
  }
}

void TooManyNames() {
  Recorder recorder(Config::FromEnv());
  for (int i = 0; i < 65'536 + 100; ++i) {
    // Ids are not names, and use up none.
    rankscope::Context context;
    context.op = rankscope::OpId(i);
    const rankscope::ContextScope tags(context);
    { const ScopedTimer timer("name " + std::to_string(i)); }
    if (i % 4096 == 0) recorder.Flush(std::chrono::seconds(30));
  }
}

}  // namespace

// Takes the place of the C library's for the whole process, so only this process's clock steps.
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  if (clock == CLOCK_REALTIME) time->tv_sec += wall_clock_step_s;
  return result;
}

int main(int argc, char** argv) {
  return rankscope::test::RunCase(argc, argv,
                                  {{"fork", ForkUnderLoad},
                                   {"fork-and-return", ChildDestroysTheParentsRecorder},
                                   {"exit", ExitFromAThread<std::exit>},
                                   {"quick-exit", ExitFromAThread<std::quick_exit>},
                                   {"short-threads", ShortThreads},
                                   {"clock-step", ClockSteppedBack},
                                   {"throwing-sink", BadSink<Throw>},
                                   {"blocking-sink", BadSink<Block>},
                                   {"restarts", StartAndStopOften},
                                   {"long", LongRecording},
                                   {"names", TooManyNames}});
}
