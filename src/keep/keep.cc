#include "keep/keep.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>

#include "base/clock.h"
#include "base/fork.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/thread.h"
#include "keep/process.h"
#include "keep/recover.h"
#include "record/box.h"

namespace rankscope::internal {
namespace {

using namespace std::chrono_literals;
using State = JournalHead::State;

/// A launcher may leave before the ranks that it has killed are gone.
constexpr auto kStragglers = 500ms;

/// A dying process runs none of its code any more, however long a driver takes to let it go.
constexpr auto kDying = 500ms;

constexpr unsigned kLongestRecoverySeconds = 30;

struct Keeper {
  std::mutex mutex;
  std::condition_variable changed;
  int watching = 0;
  int recovering = 0;
};
ProcessLocal<Keeper> keeper;

/// Counts itself in one of the keeper's numbers while it lives.
class Counted {
 public:
  explicit Counted(int& count) : count_(count) { Add(1); }
  ~Counted() { Add(-1); }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

 private:
  void Add(int step) {
    const std::lock_guard lock(keeper.Get().mutex);
    count_ += step;
    keeper.Get().changed.notify_all();
  }

  int& count_;
};

using Files = std::array<Descriptor, kHandedFiles>;

Files ReceiveFiles(const Descriptor& connection) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int) * kHandedFiles)> control{};
  char library = 0;
  iovec text{&library, 1};
  msghdr message{};
  message.msg_iov = &text;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  Files files;
  if (recvmsg(connection.get(), &message, MSG_CMSG_CLOEXEC) <= 0) return files;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  for (std::size_t i = 0; rights != nullptr && i < files.size(); ++i) {
    if (CMSG_LEN((i + 1) * sizeof(int)) > rights->cmsg_len) break;
    files[i] = Descriptor(reinterpret_cast<const int*>(CMSG_DATA(rights))[i]);
  }
  if (!files[kBoxFile]) throw std::runtime_error("the keeper has too many files open");
  return files;
}

/// One recorder of one process, from its start to the process's end.
class Watch {
 public:
  Watch(pid_t pid, Files files)
      : journal_memory_(files[kJournalFile].get(), sizeof(JournalHead)),
        box_memory_(files[kBoxFile].get(), sizeof(BoxHead)),
        process_(pid, std::move(files[kProcessFile])),
        files_(std::move(files)) {
    if (journal_.layout != JournalHead::OwnLayout()) {
      throw std::runtime_error("it uses another build of the library");
    }
  }

  void Run() {
    bool seen_alive = false;
    while (journal_.state == State::kStarting && !process_.AwaitEnd(1ms)) seen_alive = true;
    const bool cut_off = journal_.state != State::kStarting && AwaitShipper(seen_alive);
    if (!cut_off && !process_.AwaitEnd(0ms)) {
      seen_alive = true;
      while (!process_.AwaitEnd(1s)) {
        if (superseded()) return;
      }
    }
    const std::int64_t monotonic_ns = NowNs() - UnixOffsetNs();
    const Counted recovering(keeper.Get().recovering);
    const bool replaced_program = !process_.AwaitEnd(kDying) && process_.Lives();
    if (superseded()) return;

    Ending ending;
    if (!replaced_program) {
      ending.died = true;
      if (seen_alive) ending.time_ns = monotonic_ns + ClockBaseNs();
      if (box_.exit_ns != 0) ending.time_ns = box_.exit_ns;
      if (box_.exit_ns != 0 && box_.exit_code >= 0) ending.exit_code = box_.exit_code;
      process_.Describe(ending);
    }
    const State state = journal_.state;
    const bool news =
        !ending.signal.empty() || (state == State::kStopped && ending.exit_code.value_or(0) != 0);
    if (state < State::kStopped || news) RecoverApart(ending, replaced_program);
  }

 private:
  bool superseded() const { return box_.recorders != journal_.recorder; }

  std::int64_t ClockBaseNs() const {
    Destination destination;
    Archive settings = journal_.Settings(Archive::kLoad);
    destination.Transfer(settings);
    return destination.clock_base_ns;
  }

  /// Waits until its thread has ended. True if that was not of its own accord.
  bool AwaitShipper(bool& seen_alive) {
    int result = pthread_mutex_trylock(&journal_.alive);
    if (result == EBUSY) {
      seen_alive = true;
      result = pthread_mutex_lock(&journal_.alive);
    }
    pthread_mutex_unlock(&journal_.alive);
    return result == EOWNERDEAD;
  }

  void RecoverApart(const Ending& ending, bool replaced_program) {
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category());
    if (child == 0) {
      sigset_t timer;
      sigemptyset(&timer);
      sigaddset(&timer, SIGALRM);
      pthread_sigmask(SIG_UNBLOCK, &timer, nullptr);
      alarm(kLongestRecoverySeconds);
      try {
        Recover(files_[kJournalFile].get(), files_[kBoxFile].get(), ending, replaced_program);
      } catch (const std::exception& error) {
        Warn(Format("the last rows of a process cannot be recovered: {}", error.what()));
      }
      _exit(0);
    }
    if (int status = 0; waitpid(child, &status, 0) == child && status != 0) {
      throw std::runtime_error("its black box is damaged, or delivery is stuck");
    }
  }

  const Mapping journal_memory_;
  const Mapping box_memory_;
  JournalHead& journal_ = *reinterpret_cast<JournalHead*>(journal_memory_.data());
  const BoxHead& box_ = *reinterpret_cast<const BoxHead*>(box_memory_.data());
  WatchedProcess process_;
  const Files files_;
};

void Keep(Descriptor connection) noexcept {
  ucred peer{};
  try {
    socklen_t size = sizeof(peer);
    getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    Files files = ReceiveFiles(connection);
    connection = Descriptor();
    if (files[kJournalFile]) Watch(peer.pid, std::move(files)).Run();
  } catch (const std::exception& error) {
    Warn(Format("the last rows of process {} cannot be recovered: {}", peer.pid, error.what()));
  }
}

}  // namespace
}  // namespace rankscope::internal

void rankscope_keep(int connection) noexcept try {
  using namespace rankscope::internal;
  const auto held = std::make_shared<Descriptor>(connection);
  const auto watching = std::make_shared<Counted>(keeper.Get().watching);
  StartThread("rankscope-keep", [held, watching] { Keep(std::move(*held)); }).detach();
} catch (const std::exception& error) {
  rankscope::internal::Warn(std::string("a black box cannot be kept: ") + error.what());
}

void rankscope_keep_finish() noexcept {
  auto& state = rankscope::internal::keeper.Get();
  std::unique_lock lock(state.mutex);
  state.changed.wait_for(lock, rankscope::internal::kStragglers,
                         [&] { return state.watching == 0; });
  state.changed.wait(lock, [&] { return state.recovering == 0; });
}
