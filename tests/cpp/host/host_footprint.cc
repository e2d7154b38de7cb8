// What the library takes from its host: threads, files, signal handlers and memory.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "cpp/host/cases.h"
#include "rankscope/rankscope.h"

namespace {

namespace fs = std::filesystem;
using rankscope::Config;
using rankscope::Recorder;
using rankscope::test::Require;

std::string StatusField(const fs::path& task, const std::string& field) {
  std::ifstream status(task / "status");
  for (std::string line; getline(status, line);) {
    if (line.rfind(field + ":", 0) == 0) return line.substr(field.size() + 1);
  }
  return "";
}

std::ptrdiff_t Entries(const char* folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

void UseEverything() {
  RANKSCOPE_SCOPE("scope");
  const rankscope::Operation operation("operation", rankscope::OpId(1));
  const rankscope::Communicator comm("comm", 1, 0, 1);
  const rankscope::CollectiveTimer call(comm, rankscope::CollectiveKind::kBarrier, 0);
  rankscope::Counter("counter").Add();
  const auto wait = rankscope::WaitCounter("wait").Measure();
}

void Unconfigured() {
  const std::ptrdiff_t files = Entries("/proc/self/fd");
  const Recorder recorder(Config::FromEnv());
  UseEverything();
  Require(!recorder.active(), "inert");
  Require(Entries("/proc/self/task") == 1, "no thread");
  Require(Entries("/proc/self/fd") == files, "no socket or file");
  Require(rankscope::TakeSnapshot().footprint.rings == 0, "no ring");
  Require(rankscope::TakeSnapshot().counter("counter").value == 1U, "counters still count");
}

void Signals() {
  const auto mask = [](const fs::path& task, const char* field) {
    return std::stoull(StatusField(task, field), nullptr, 16) & 0x7FFFFFFF;  // The standard ones.
  };
  const auto own = [&] {
    return std::to_string(mask("/proc/self", "SigCgt")) + StatusField("/proc/self", "SigIgn") +
           StatusField("/proc/self", "SigBlk");
  };
  const std::string before = own();
  Recorder recorder(Config::FromEnv());
  UseEverything();
  Require(recorder.Flush(std::chrono::seconds(30)), "rows are delivered");
  Require(own() == before, "the host's handlers and mask are as they were");
  Require(Entries("/proc/self/task") >= 3, "the shipper and ZeroMQ's threads run");
  constexpr std::uint64_t kCannotBeBlocked = 1U << (SIGKILL - 1) | 1U << (SIGSTOP - 1);
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == fs::read_symlink("/proc/self")) continue;
    Require((mask(task, "SigBlk") | kCannotBeBlocked) == 0x7FFFFFFF, "our threads take no signal");
  }
}

void ClosedStandardDescriptors() {
  for (const int descriptor : {0, 1, 2}) close(descriptor);
  Recorder recorder(Config::FromEnv());
  Require(recorder.Flush(std::chrono::seconds(30)), "a heartbeat is delivered");
  for (const int descriptor : {1, 2}) Require(write(descriptor, "host log", 8) < 0, "still closed");
  RANKSCOPE_SCOPE("row");
}

void FewDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  int started = 0;
  for (limit.rlim_cur = 3; limit.rlim_cur < 40; ++limit.rlim_cur) {
    setrlimit(RLIMIT_NOFILE, &limit);
    if (Recorder(Config::FromEnv()).active()) ++started;
  }
  Require(started > 0 && started < 30, "it starts only when there are enough");
}

void SmallFiles() {
  const rlimit limit{4096, 4096};
  setrlimit(RLIMIT_FSIZE, &limit);
  const Recorder recorder(Config::FromEnv());
  for (int i = 0; i < 1000; ++i) rankscope::ScopedTimer("row");
}

void FullStderr() {
  std::array<int, 2> ends{};
  Require(pipe2(ends.data(), O_NONBLOCK) == 0, "a pipe");
  while (write(ends[1], "x", 1) == 1) continue;
  fcntl(ends[1], F_SETFL, 0);
  dup2(ends[1], STDERR_FILENO);
  const Recorder recorder(Config::FromEnv());
  RANKSCOPE_SCOPE("row");
}

/// Prints by how many KiB the process grew at its peak.
void TenMillionScopes() {
  const long before = std::stol(StatusField("/proc/self", "VmRSS"));
  Recorder recorder(Config::FromEnv());
  for (int i = 0; i < 10'000'000; ++i) {
    RANKSCOPE_SCOPE("row");
    if (i % 1'000'000 < 100'000 && i % 10'000 == 0) rankscope::TakeSnapshot();  // Drains the ring.
  }
  recorder.Stop();
  std::printf("%ld\n", std::stol(StatusField("/proc/self", "VmHWM")) - before);
}

}  // namespace

int main(int argc, char** argv) {
  return rankscope::test::RunCase(argc, argv,
                                  {{"closed-descriptors", ClosedStandardDescriptors},
                                   {"few-descriptors", FewDescriptors},
                                   {"small-files", SmallFiles},
                                   {"full-stderr", FullStderr},
                                   {"unconfigured", Unconfigured},
                                   {"signals", Signals},
                                   {"ten-million", TenMillionScopes}});
}
