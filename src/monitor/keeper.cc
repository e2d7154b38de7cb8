#include "monitor/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/format.h"
#include "base/notices.h"
#include "keep/keep.h"

namespace rankscope::monitor {
namespace {

// python/src/rankscope/launch/keeper.py has the same names, and each cleans up after the other.
constexpr const char* kVariable = "RANKSCOPE_BLACK_BOX";
constexpr std::string_view kFolderPrefix = "rankscope-box-";

std::string SocketIn(const std::string& folder) { return folder + "/keeper"; }

/// Its keeper holds the lock, from before there is a socket.
Descriptor LockFolder(const std::string& folder) {
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  const bool ours = lock && fstat(lock.get(), &status) == 0 && status.st_uid == geteuid() &&
                    flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
  return ours ? std::move(lock) : Descriptor();
}

void RemoveFolder(const std::string& folder) {
  unlink(SocketIn(folder).c_str());
  rmdir(folder.c_str());
}

void RemoveAbandoned(const std::string& root) {
  for (const std::string& name : ListFolder(root)) {
    const std::string folder = internal::Format("{}/{}", root, name);
    if (name.rfind(kFolderPrefix, 0) != 0 || !Exists(SocketIn(folder))) continue;
    if (const Descriptor lock = LockFolder(folder)) RemoveFolder(folder);
  }
}

Descriptor ListenIn(const std::string& folder) {
  sockaddr_un address{AF_UNIX, {}};
  SocketIn(folder).copy(address.sun_path, sizeof(address.sun_path) - 1);
  Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const bool listens =
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0;
  return listens ? std::move(listener) : Descriptor();
}

[[noreturn]] void Serve(const std::string& folder, int listener, int lifeline) {
  setsid();
  prctl(PR_SET_NAME, "rankscope-keep");
  unsetenv(kVariable);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::array<pollfd, 2> events = {{{listener, POLLIN, 0}, {lifeline, POLLIN, 0}}};
  while (events[1].revents == 0) {
    poll(events.data(), events.size(), -1);
    for (int connection = 0; (connection = accept(listener, nullptr, nullptr)) >= 0;) {
      rankscope_keep(connection);
    }
    if (errno != EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  RemoveFolder(folder);
  rankscope_keep_finish();
  _exit(0);
}

}  // namespace

Keeper::Keeper(int ready_fd) {
  const char* given = std::getenv(kVariable);
  if (given != nullptr && std::string_view(given) == "off") return;
  for (const std::string root : {"/dev/shm", "/tmp"}) {
    RemoveAbandoned(root);
    std::string folder = internal::Format("{}/{}XXXXXX", root, kFolderPrefix);
    if (mkdtemp(folder.data()) == nullptr) continue;
    const Descriptor lock = LockFolder(folder);
    const Descriptor listener = lock ? ListenIn(folder) : Descriptor();
    std::array<int, 2> ends = {-1, -1};
    if (listener && pipe2(ends.data(), O_CLOEXEC) == 0) pid_ = fork();
    const Descriptor theirs(ends[0]);
    lifeline_ = Descriptor(ends[1]);
    if (pid_ == 0) {
      for (const int unused : {lifeline_.get(), ready_fd}) close(unused);
      Serve(folder, listener.get(), theirs.get());
    }
    if (pid_ > 0) {
      variable_ = internal::Format("{}={}", kVariable, folder);
      return;
    }
    RemoveFolder(folder);
  }
  internal::Warn("no black box, since no socket can be made in /dev/shm or /tmp");
}

Keeper::~Keeper() {
  lifeline_ = Descriptor();
  if (pid_ <= 0) return;
  kill(pid_, SIGCONT);  // Whatever stopped the job's processes may have resumed only its group.
  waitpid(pid_, nullptr, 0);
}

}  // namespace rankscope::monitor
