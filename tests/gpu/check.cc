#include "gpu/check.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <exception>
#include <thread>

namespace conformance {
namespace {

std::atomic<bool> has_failed{false};

/// Skips exit handlers, which a faulted or stuck driver could hang.
[[noreturn]] void End(int status) {
  std::fflush(nullptr);
  _exit(has_failed ? 1 : status);
}

}  // namespace

void Observe(const char* format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof(line), format, arguments);
  va_end(arguments);
  std::printf("    %s\n", line);
}

void Expect(bool holds, const std::string& what) {
  Observe("%s: %s", holds ? "holds" : "BROKEN", what.c_str());
  if (!holds) has_failed = true;
}

void Skip(const std::string& reason) {
  Observe("skipped: %s", reason.c_str());
  End(kSkipped);
}

void Fail(const std::string& reason) {
  Observe("BROKEN: %s", reason.c_str());
  End(1);
}

pid_t Spawn(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) Fail("cannot fork");
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  has_failed = false;
  try {
    body();
  } catch (const std::exception& error) {
    Fail(error.what());
  }
  End(0);
}

int Reap(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, 0) < 0) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::int64_t NowNs() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void SleepNs(std::int64_t ns) { std::this_thread::sleep_for(std::chrono::nanoseconds(ns)); }

void Await(const std::function<bool()>& condition) {
  while (!condition()) SleepNs(200 * kUs);
}

double Median(std::vector<double> values) {
  if (values.empty()) Fail("nothing was measured");
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double CostNs(const std::function<void()>& call, const std::function<void()>& between) {
  constexpr int kCalls = 100;
  std::vector<double> bursts(9);
  for (double& burst : bursts) {
    const std::int64_t start_ns = NowNs();
    for (int i = 0; i < kCalls; ++i) call();
    burst = static_cast<double>(NowNs() - start_ns) / kCalls;
    between();
  }
  return Median(bursts);
}

}  // namespace conformance
