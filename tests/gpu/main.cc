// Asks a CUDA driver what its documentation leaves open, and checks the GPU timers against it.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "gpu/check.h"
#include "gpu/rig.h"

namespace conformance {
namespace {

constexpr const char* kUsage =
    "usage: gpu_conformance [--list] [--limit SECONDS] [CHECK...]\n"
    "Runs the named checks, or all, each in its own process and for at most 120 seconds.\n"
    "Exits with 0 if none failed, 1 if one did, and 77 if all were skipped.\n";

Host& SharedHost() {
  static Host& host = Shared<Host>();
  return host;
}

void Survey() {
  Host& host = SharedHost();
  const auto say = [&](const std::string& text) {
    text.copy(host.description, sizeof(host.description) - 1);
  };
  if (Find("cuInit") == nullptr) return say("no driver: libcuda.so.1 cannot be loaded");
  host.simulated = Find("rankscopeDriverIsDouble") != nullptr;
  if (const CUresult result = CU(cuInit)(0); result != CUDA_SUCCESS) {
    return say("no GPU: cuInit returned " + std::to_string(result));
  }
  int gpus = 0;
  int version = 0;
  char name[256] = {};
  CUdevice device = 0;
  MUST(CU(cuDeviceGetCount)(&gpus));
  MUST(CU(cuDriverGetVersion)(&version));
  MUST(CU(cuDeviceGet)(&device, 0));
  MUST(CU(cuDeviceGetName)(name, sizeof(name), device));
  say((host.simulated ? "SIMULATED, so no figure here is a GPU's: " : "hardware: ") +
      std::to_string(gpus) + " x " + name + ", driver API " + std::to_string(version));
  host.gpus = gpus;
}

/// The exit status, or null if the time ran out. Children of the child die with it.
std::optional<int> RunLimited(const std::function<void()>& body, int limit_s) {
  const pid_t child = Spawn(body);
  const auto wait_until = [&](std::int64_t deadline_ns) -> std::optional<int> {
    for (int status = 0; NowNs() < deadline_ns; SleepNs(5 * kMs)) {
      if (waitpid(child, &status, WNOHANG) != child) continue;
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return std::nullopt;
  };
  const std::optional<int> status = wait_until(NowNs() + limit_s * 1000 * kMs);
  if (!status) {
    kill(child, SIGKILL);
    wait_until(NowNs() + 5000 * kMs);  // A process that is stuck in the kernel is left behind.
  }
  return status;
}

std::vector<Check> AllChecks() {
  std::vector<Check> checks;
  for (const auto& part : {EventChecks(), CaptureChecks(), SharingChecks(), NvmlChecks(),
                           NcclChecks(), LifetimeChecks()}) {
    checks.insert(checks.end(), part.begin(), part.end());
  }
  return checks;
}

int RunAll(const std::vector<Check>& checks, int limit_s) {
  const Host& host = SharedHost();
  if (RunLimited(Survey, limit_s) != 0) {
    std::puts("FAIL: the driver crashed, hung or failed while its GPUs were counted");
    return 1;
  }
  std::printf("%s\n", host.description);

  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const Check& check : checks) {
    std::printf("\n%s: %s\n", check.name, check.question);
    const std::optional<int> status = RunLimited(
        [&] {
          if (host.gpus < check.gpus) Skip("it needs " + std::to_string(check.gpus) + " GPU(s)");
          check.run();
        },
        limit_s);
    if (!status) Observe("killed after %d s", limit_s);
    if (status > 128) Observe("ended by signal %d", *status - 128);
    ++(status == 0 ? passed : status == kSkipped ? skipped : failed);
    std::printf("%s %s\n", status == 0 ? "PASS" : status == kSkipped ? "SKIP" : "FAIL", check.name);
  }
  std::printf("\n%d passed, %d failed, %d skipped; %s\n", passed, failed, skipped,
              host.description);
  return failed > 0 ? 1 : passed > 0 ? 0 : kSkipped;
}

}  // namespace

const Host& ThisHost() { return SharedHost(); }

}  // namespace conformance

int main(int argc, char** argv) {
  using namespace conformance;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::vector<Check> all = AllChecks();
  std::vector<Check> chosen;
  int limit_s = 120;
  for (int i = 1; i < argc; ++i) {
    const std::string_view argument = argv[i];
    const auto named = std::find_if(all.begin(), all.end(),
                                    [&](const Check& check) { return check.name == argument; });
    if (named != all.end()) {
      chosen.push_back(*named);
    } else if (argument == "--limit" && i + 1 < argc && std::atoi(argv[i + 1]) > 0) {
      limit_s = std::min(std::atoi(argv[++i]), 86400);
    } else if (argument == "--list") {
      for (const Check& check : all) std::printf("%-16s %s\n", check.name, check.question);
      return 0;
    } else if (argument == "--help") {
      std::fputs(kUsage, stdout);
      return 0;
    } else {
      std::fprintf(stderr, "gpu_conformance: bad argument \"%s\"\n%s", argv[i], kUsage);
      return 2;
    }
  }
  return RunAll(chosen.empty() ? all : chosen, limit_s);
}
