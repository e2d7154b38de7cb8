#include "monitor/options.h"

#include <fcntl.h>

#include <cmath>
#include <map>
#include <regex>

#include "base/format.h"
#include "monitor/file.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

constexpr std::size_t kLongestPattern = 4096;  // std::regex compiles by recursion.

// Each setter throws the cause; ParseOptions adds the option and its value.

void SetInterval(Options& options, const std::string& value) {
  const std::map<std::string_view, double> units = {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9},
                                                    {"", 1e9},   {"m", 60e9}, {"h", 3600e9}};
  std::string_view rest = value;
  const std::optional<double> number = TakeNumber(rest);
  if (!number || units.count(rest) == 0) throw UsageError("not a time such as 20ms, 1s or 5m");
  const double ns = std::round(*number * units.at(rest));
  if (ns < 10e6 || ns > 3600e9) throw UsageError("use 10ms to 1h");
  options.interval = std::chrono::nanoseconds(static_cast<std::int64_t>(ns));
}

void SetInterfaces(Options& options, const std::string& value) {
  if (value.size() > kLongestPattern) throw UsageError("longer than 4096 characters");
  try {
    options.interfaces = {value, [pattern = std::regex(value)](const std::string& name) {
                            return std::regex_match(name, pattern);
                          }};
  } catch (const std::regex_error& error) {
    throw UsageError(Format("not a regular expression such as 'eth.*': {}", error.what()));
  }
}

void SetSysfs(Options& options, const std::string& value) {
  if (!Exists(value + "/")) throw UsageError("no such folder");
  options.sysfs = value;
}

void SetOut(Options& options, const std::string& value) { options.out = value; }

void SetReadyFd(Options& options, const std::string& value) {
  options.ready_fd = ParseInteger<int>(value).value_or(-1);
  if (options.ready_fd <= STDERR_FILENO || fcntl(options.ready_fd, F_SETFD, FD_CLOEXEC) != 0) {
    throw UsageError("not an open file descriptor above 2");
  }
}

}  // namespace

std::string_view Usage() {
  return R"(Usage: rankscope-monitor [OPTIONS] [-- COMMAND [ARGUMENT...]]

Samples this node's GPUs and network interfaces until SIGINT or SIGTERM. With a COMMAND, it
samples while that runs, and exits as it did. Readings go to RANKSCOPE_ENDPOINT and to --out;
with neither, they are printed.

  --interval TIME     From 10ms to 1h (default 1s; under nsys, 20ms). GPUs are read every
                      100ms at most.
  --interfaces REGEX  The interfaces and RDMA ports whose whole name matches
                      (default: all that are up, but for lo).
  --sysfs ROOT        Where sysfs is mounted (default /sys).
  --out FOLDER        Append to HOST.gpu.csv and HOST.nic.csv; at exit, write HOST.summary.json.
  --ready-fd N        For a supervisor: write "ready" to this file descriptor after the first
                      readings, and stop if the parent process ends.
  --help, --version

Examples:
  rankscope-monitor --interval 100ms --interfaces 'eth.*|mlx5_.*'
  srun rankscope-monitor --out readings -- ./train
)";
}

Options ParseOptions(const std::vector<std::string>& arguments) {
  const std::map<std::string, void (*)(Options&, const std::string&)> setters = {
      {"--interval", SetInterval},
      {"--interfaces", SetInterfaces},
      {"--sysfs", SetSysfs},
      {"--out", SetOut},
      {"--ready-fd", SetReadyFd}};
  Options options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& word = *next++;
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (word == "--") {
      options.command.assign(next, arguments.end());
      if (options.command.empty()) throw UsageError("no command after --");
      break;
    }
    if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (word == "--version") {
      options.version = true;
    } else if (const auto setter = setters.find(name); setter != setters.end()) {
      std::string value;
      if (equals != std::string::npos) {
        value = word.substr(equals + 1);
      } else if (next != arguments.end() && !StartsWith(*next, "--")) {
        value = *next++;
      }
      if (value.empty()) throw UsageError(name + " needs a value");
      try {
        setter->second(options, value);
      } catch (const UsageError& error) {
        throw UsageError(Format("{} \"{}\": {}", name, value, error.what()));
      }
    } else if (StartsWith(word, "-")) {
      throw UsageError(Format("unknown option \"{}\"", name));
    } else {
      throw UsageError(Format("unexpected \"{}\": put -- before a command", word));
    }
  }
  return options;
}

}  // namespace rankscope::monitor
