#pragma once

// What a check uses to say what it found. Each runs in a process of its own.

#include <sys/mman.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <new>
#include <string>
#include <vector>

namespace conformance {

inline constexpr int kSkipped = 77;
inline constexpr std::int64_t kUs = 1000;
inline constexpr std::int64_t kMs = 1000 * kUs;

struct Check {
  const char* name;
  const char* question;
  int gpus;  ///< The fewest that it needs.
  void (*run)();
};

std::vector<Check> EventChecks();
std::vector<Check> CaptureChecks();
std::vector<Check> SharingChecks();
std::vector<Check> LifetimeChecks();
std::vector<Check> NvmlChecks();
std::vector<Check> NcclChecks();

/// Found before any check starts, without initialising CUDA in this process.
struct Host {
  int gpus = 0;
  bool simulated = false;
  char description[512] = {};
};
const Host& ThisHost();

/// Something that the documentation leaves open. It cannot fail.
[[gnu::format(printf, 1, 2)]] void Observe(const char* format, ...);

/// Something that the library relies on or promises. The check goes on, and fails in the end.
void Expect(bool holds, const std::string& what);

/// These end the check.
[[noreturn]] void Skip(const std::string& reason);
[[noreturn]] void Fail(const std::string& reason);

/// Runs `body` in a child, which ends with its verdict, and is killed if this process ends.
pid_t Spawn(const std::function<void()>& body);

/// The child's exit status, or 128 and its signal. -1 stands for any child.
int Reap(pid_t child);

/// Memory that children share with their parent.
template <typename T>
T& Shared() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) Fail("no shared memory");
  return *new (memory) T();
}

std::int64_t NowNs();
void SleepNs(std::int64_t ns);

/// The runner's time limit ends a wait that never does.
void Await(const std::function<bool()>& condition);

double Median(std::vector<double> values);

/// The median time of one call, over 9 bursts of 100. `between` runs after each burst.
double CostNs(
    const std::function<void()>& call, const std::function<void()>& between = [] {});

}  // namespace conformance
