#include "monitor/monitor.h"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <system_error>

#include "base/format.h"
#include "base/notices.h"
#include "monitor/child.h"
#include "monitor/keeper.h"
#include "monitor/node_lock.h"
#include "monitor/node_sampling.h"
#include "monitor/options.h"
#include "monitor/signals.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

using namespace std::chrono_literals;

// A job's ranks end at about the same time. Waiting keeps them from taking over one by one.
constexpr Clock::duration kTakeOverAfter = 1s;

void Complain(std::string_view text) {
  WriteAll(STDERR_FILENO, Format("rankscope-monitor: {}\n", Printable(text)));
}

Config MonitorConfig() {
  Config config = Config::FromEnv();
  config.role = "monitor";
  config.rank.reset();
  config.nvtx = false;
  return config;
}

/// Equal for monitors that would put the same readings in the same place.
std::string RunKey(const Options& options, const Config& config) {
  std::string place = config.endpoint;
  if (!options.out.empty()) {
    std::error_code ignored;
    const auto folder = std::filesystem::absolute(options.out, ignored) / ".";
    place += "\n" + folder.lexically_normal().string();
  }
  if (place.empty() && !options.command.empty()) {  // Ranks that print share their launcher.
    place = std::to_string(getppid());
  }
  if (place.empty()) return {};
  return Format("{}\n{}\n{}\n{}", place, HostName(), options.sysfs, options.interfaces.pattern);
}

class Monitor {
 public:
  Monitor(Options options, MakeOutput profiler)
      : options_(std::move(options)),
        profiler_(profiler),
        config_(profiler != nullptr ? Config() : MonitorConfig()) {
    if (!options_.command.empty()) keeper_.emplace(options_.ready_fd);
    const std::string key = profiler != nullptr ? "" : RunKey(options_, config_);
    if (!key.empty()) lock_.emplace(key);
  }

  int Run() {
    if (!lock_ || lock_->TryAcquire()) {
      StartSampling();
    } else if (options_.command.empty()) {
      internal::Warn("another monitor samples this node for this run; this one stands by");
    }
    if (const Descriptor ready(options_.ready_fd); ready) WriteAll(ready.get(), "ready\n");

    const int status = options_.command.empty() ? AwaitStop() : AwaitCommand();
    keeper_.reset();
    const bool clean = !sampling_ || sampling_->Stop();
    if (WIFSIGNALED(status)) DieBy(WTERMSIG(status));
    // A thread that is stuck in a driver may hold what exit handlers would wait for.
    if (!clean) std::_Exit(WEXITSTATUS(status));
    return WEXITSTATUS(status);
  }

 private:
  void StartSampling() {
    sampling_.emplace(options_, config_, profiler_ != nullptr ? profiler_() : nullptr);
  }

  /// Does the periodic work, and then waits a moment for a signal.
  std::optional<siginfo_t> Step() {
    if (sampling_) {
      sampling_->Supervise();
    } else if (!take_over_at_) {
      if (lock_->TryAcquire()) take_over_at_ = Clock::now() + kTakeOverAfter;
    } else if (Clock::now() >= *take_over_at_) {
      StartSampling();
    }
    return signals_.Next(500ms);
  }

  // These two return a status as waitpid does.

  int AwaitStop() {
    while (options_.ready_fd < 0 || getppid() == parent_) {
      const std::optional<siginfo_t> signal = Step();
      if (signal && (MeansStop(*signal) || signal->si_signo == SIGPIPE)) break;
    }
    return 0;
  }

  int AwaitCommand() {
    while (const std::optional<siginfo_t> early = signals_.Next(0ms)) {
      if (MeansStop(*early)) return W_EXITCODE(0, early->si_signo);
    }
    pid_t command = 0;
    try {
      command = StartCommand(options_.command, keeper_->variable(), signals_.original_mask());
    } catch (const std::system_error& error) {
      Complain(Format("cannot run \"{}\": {}", options_.command[0], error.code().message()));
      return W_EXITCODE(error.code() == std::errc::no_such_file_or_directory ? 127 : 126, 0);
    }
    int status = 0;
    while (waitpid(command, &status, WNOHANG) == 0) {
      if (const std::optional<siginfo_t> signal = Step()) PassOn(*signal, command);
    }
    return status;
  }

  const Signals signals_;
  const pid_t parent_ = getppid();
  const Options options_;
  const MakeOutput profiler_;
  const Config config_;
  std::optional<Keeper> keeper_;
  std::optional<NodeLock> lock_;
  std::optional<Clock::time_point> take_over_at_;
  std::optional<NodeSampling> sampling_;
};

}  // namespace

int Main(int argc, char** argv, MakeOutput profiler) {
  try {
    std::vector<std::string> arguments(argv + 1, argv + argc);
    if (profiler != nullptr) arguments.insert(arguments.begin(), "--interval=20ms");  // A default.
    Options options = ParseOptions(arguments);
    if (options.help || options.version) {
      WriteAll(STDOUT_FILENO,
               options.help ? Usage() : "rankscope-monitor " RANKSCOPE_VERSION_TEXT "\n");
      return 0;
    }
    return Monitor(std::move(options), profiler).Run();
  } catch (const UsageError& error) {
    Complain(Format("{}. See --help.", error.what()));
    return 2;
  } catch (const std::exception& error) {
    Complain(error.what());
    return 1;
  }
}

}  // namespace rankscope::monitor
