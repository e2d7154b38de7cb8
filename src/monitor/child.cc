#include "monitor/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "monitor/file.h"

namespace rankscope::monitor {
namespace {

constexpr std::size_t kMostOutput = std::size_t{1} << 20;
constexpr int kCancelCheckMs = 50;

struct Pipe {
  Pipe() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  Descriptor reader;
  Descriptor writer;
};

/// `prepare` runs in the child, so it may only make async-signal-safe calls.
template <typename Prepare>
pid_t Spawn(const std::vector<std::string>& command, char* const* environment, const sigset_t& mask,
            Prepare prepare) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) {
    arguments[i] = const_cast<char*>(command[i].c_str());
  }
  Pipe failure;
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category());
  int error = 0;
  if (pid == 0) {
    prepare();
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvpe(arguments[0], arguments.data(), environment);
    error = errno;
    WriteAll(failure.writer.get(), {reinterpret_cast<const char*>(&error), sizeof error});
    _exit(127);
  }
  failure.writer = Descriptor();
  if (read(failure.reader.get(), &error, sizeof error) > 0) {
    waitpid(pid, nullptr, 0);
    throw std::system_error(error, std::generic_category());
  }
  return pid;
}

}  // namespace

pid_t StartCommand(const std::vector<std::string>& command, const std::string& variable,
                   const sigset_t& mask) {
  const std::string name = variable.substr(0, variable.find('=') + 1);
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (name.empty() || std::string_view(*entry).rfind(name, 0) != 0) environment.push_back(*entry);
  }
  if (!name.empty()) environment.push_back(const_cast<char*>(variable.c_str()));
  environment.push_back(nullptr);
  return Spawn(command, environment.data(), mask, [] {});
}

Captured Capture(const std::vector<std::string>& command, std::chrono::milliseconds timeout,
                 const std::atomic<bool>& cancel) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  Pipe input;  // Empty: the helper must not take the terminal's input from the user's command.
  Pipe output;
  sigset_t none;
  sigemptyset(&none);
  const pid_t pid = Spawn(command, environ, none, [&] {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input.reader.get(), STDIN_FILENO);
    dup2(output.writer.get(), STDOUT_FILENO);
    dup2(output.writer.get(), STDERR_FILENO);
  });
  input.writer = Descriptor();
  output.writer = Descriptor();

  Captured result;
  for (bool open = true; !cancel && std::chrono::steady_clock::now() < deadline &&
                         result.output.size() < kMostOutput;) {
    if (pollfd ready{output.reader.get(), POLLIN, 0}; open) {
      if (poll(&ready, 1, kCancelCheckMs) <= 0) continue;
      char buffer[4096];
      const ssize_t size = read(ready.fd, buffer, sizeof buffer);
      open = size > 0;
      if (open) result.output.append(buffer, static_cast<std::size_t>(size));
    } else if (waitpid(pid, &result.status, WNOHANG) != 0) {
      return result;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  result.killed = true;
  kill(-pid, SIGKILL);
  waitpid(pid, &result.status, 0);
  return result;
}

}  // namespace rankscope::monitor
