#include "keep/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <iterator>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "base/format.h"

namespace rankscope::internal {
namespace {

std::string SignalName(int number) {
#define RANKSCOPE_SIGNAL(name) \
  { name, #name }
  const std::map<int, const char*> names = {
      RANKSCOPE_SIGNAL(SIGHUP),  RANKSCOPE_SIGNAL(SIGINT),    RANKSCOPE_SIGNAL(SIGQUIT),
      RANKSCOPE_SIGNAL(SIGILL),  RANKSCOPE_SIGNAL(SIGTRAP),   RANKSCOPE_SIGNAL(SIGABRT),
      RANKSCOPE_SIGNAL(SIGBUS),  RANKSCOPE_SIGNAL(SIGFPE),    RANKSCOPE_SIGNAL(SIGKILL),
      RANKSCOPE_SIGNAL(SIGUSR1), RANKSCOPE_SIGNAL(SIGSEGV),   RANKSCOPE_SIGNAL(SIGUSR2),
      RANKSCOPE_SIGNAL(SIGPIPE), RANKSCOPE_SIGNAL(SIGALRM),   RANKSCOPE_SIGNAL(SIGTERM),
      RANKSCOPE_SIGNAL(SIGXCPU), RANKSCOPE_SIGNAL(SIGXFSZ),   RANKSCOPE_SIGNAL(SIGSYS),
      RANKSCOPE_SIGNAL(SIGPROF), RANKSCOPE_SIGNAL(SIGVTALRM), RANKSCOPE_SIGNAL(SIGPWR)};
  const auto found = names.find(number);
  return found != names.end() ? found->second : Format("SIG{}", number);
}

/// PIDFD_GET_INFO, which has the status once the parent has taken it.
std::optional<int> ReapedStatus(int pidfd) {
  constexpr std::uint64_t kExit = 1U << 3;
  struct Info {
    std::uint64_t mask = kExit;
    std::array<std::uint32_t, 13> ids{};
    std::int32_t status = 0;
  } info;
  if (ioctl(pidfd, _IOWR(0xFF, 11, Info), &info) != 0 || (info.mask & kExit) == 0) return {};
  return info.status;
}

}  // namespace

WatchedProcess::WatchedProcess(pid_t pid, Descriptor pidfd)
    : pid_(pid),
      pidfd_(std::move(pidfd)),
      stat_(open(Format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC)) {}

WatchedProcess::Phase WatchedProcess::Look() {
  std::array<char, 2048> bytes{};
  if (pread(stat_.get(), bytes.data(), bytes.size() - 1, 0) <= 0) return Phase::kUnknown;
  const std::string text = bytes.data();
  std::istringstream rest(text.substr(text.rfind(')') + 1));
  const std::vector<std::string> words(std::istream_iterator<std::string>(rest), {});
  const auto field = [&](std::size_t number) {  // As proc(5) numbers them.
    return number - 3 < words.size() ? std::strtol(words[number - 3].c_str(), nullptr, 10) : 0;
  };
  if (words.empty()) return Phase::kUnknown;
  constexpr long kExitingFlag = 4;
  const bool zombie = words[0] == "Z" && field(20) <= 1;
  const bool stopped = words[0] == "T" || words[0] == "t";  // Then the field holds that signal.
  const auto status = stopped ? 0 : static_cast<int>(field(52));
  // A reader who may not see the status gets zero for it, and for the field `wchan` too.
  if (status != 0 || (zombie && field(35) != 0)) status_ = status;
  if (zombie) return Phase::kZombie;
  return status != 0 || (field(9) & kExitingFlag) != 0 ? Phase::kExiting : Phase::kRunning;
}

bool WatchedProcess::AwaitEnd(std::chrono::milliseconds timeout) {
  Look();
  if (pidfd_) {
    pollfd process{pidfd_.get(), POLLIN, 0};
    return poll(&process, 1, static_cast<int>(timeout.count())) > 0;
  }
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (Look() != Phase::kZombie && (pid_ == 0 || kill(pid_, 0) == 0 || errno != ESRCH)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(timeout / 50);
  }
  return true;
}

bool WatchedProcess::Lives() { return Look() == Phase::kRunning; }

void WatchedProcess::Describe(Ending& ending) {
  Look();
  if (const std::optional<int> reaped = ReapedStatus(pidfd_.get())) status_ = reaped;
  if (!status_) return;
  if (WIFSIGNALED(*status_)) ending.signal = SignalName(WTERMSIG(*status_));
  if (WIFEXITED(*status_)) ending.exit_code = WEXITSTATUS(*status_);
}

}  // namespace rankscope::internal
