#include "ship/journal.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/clock.h"
#include "base/collectors.h"
#include "base/format.h"
#include "base/notices.h"
#include "record/box.h"
#include "record/call_slot.h"
#include "record/cells.h"
#include "record/extent_pool.h"
#include "record/operation_slot.h"
#include "ship/row_writer.h"

namespace rankscope::internal {
namespace {

/// Raise it when what lies in a box, a ring or a checkpoint changes within a release.
constexpr int kBoxFormat = 1;

/// Beyond the buffer's cap: the goodbye, which may be as large as any message, and gaps.
constexpr std::size_t kSpareLogBytes = std::size_t{20} << 20;

constexpr std::string_view kBoxNote = "black box";

void Require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

/// Empty if this code is linked into something else, which a keeper must not load.
std::string OwnLibrary() {
  Dl_info info{};
  if (dladdr(&kBoxFormat, &info) == 0 || info.dli_fname == nullptr) return {};
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::canonical(info.dli_fname, ignored);
  return path.filename().string().rfind("librankscope.so", 0) == 0 ? path.string() : "";
}

/// Empty if no keeper of this user is there, as on another node.
Descriptor ConnectToKeeper() {
  const std::string path = KeeperSocket();
  sockaddr_un address{AF_UNIX, {}};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) return Descriptor();
  path.copy(address.sun_path, path.size());
  Descriptor keeper(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ucred peer{};
  socklen_t size = sizeof(peer);
  const bool ours =
      connect(keeper.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
      getsockopt(keeper.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
  return ours ? std::move(keeper) : Descriptor();
}

/// The files stay open on their way, so the keeper gets them even if the process ends at once.
void SendFiles(const Descriptor& keeper, int journal) {
  constexpr int kPidfdOpen = 434;  // SYS_pidfd_open, from Linux 5.3.
  const Descriptor process(static_cast<int>(syscall(kPidfdOpen, getpid(), 0)));
  const std::array<int, kHandedFiles> files = {journal, BoxFile(), process.get()};
  const std::size_t bytes = sizeof(int) * (process ? kHandedFiles : kProcessFile);
  std::string library = OwnLibrary();
  iovec text{library.data(), library.size() + 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(files))> control{};
  msghdr message{};
  message.msg_iov = &text;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(rights), files.data(), bytes);
  Require(sendmsg(keeper.get(), &message, MSG_NOSIGNAL) > 0, "its keeper did not take it");
}

}  // namespace

JournalHead::Layout JournalHead::OwnLayout() {
  Layout layout{};
  Format("{} {} {} {} {} {} {} {} {} {}", RANKSCOPE_VERSION_TEXT, RANKSCOPE_LAYOUT_TEXT, kBoxFormat,
         sizeof(BoxHead), sizeof(Ring), sizeof(CallSlot), sizeof(OperationSlot),
         sizeof(FinishedCallBody), sizeof(Begun), sizeof(CounterCell))
      .copy(layout.data(), layout.size() - 1);
  return layout;
}

Journal::Journal(const Config& config, bool hand_over) {
  const std::size_t bytes = sizeof(JournalHead) + config.buffer_bytes + kSpareLogBytes;
  try {
    if (hand_over) SetNote(kBoxNote, "");
    if (hand_over) HandOver(config, bytes);
  } catch (const std::exception& error) {
    SetNote(kBoxNote, Format("there is none, so a crash loses the last rows: {}", error.what()));
  }
  if (!kept_) memory_.emplace(-1, bytes);
}

void Journal::HandOver(const Config& config, std::size_t bytes) {
  const Descriptor keeper = ConnectToKeeper();
  if (!keeper) return;
  const Descriptor file = MakeMemoryFile(bytes);
  Require(file.get() >= 0, "no file in memory can be made");
  if (BoxFile() < 0 || !PoolIsBoxed()) throw std::runtime_error("the rings are not in a file");
  memory_.emplace(file.get(), bytes);
  JournalHead& start = head();
  start.layout = JournalHead::OwnLayout();
  start.recorder = Box()->recorders;

  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  errno = pthread_mutex_init(&start.alive, &attributes);
  pthread_mutexattr_destroy(&attributes);
  Require(errno == 0, "no robust mutex can be made");

  std::error_code ignored;
  Archive settings = start.Settings(Archive::kSave);
  // The keeper has another pid, and may have another host name, so it must not choose again.
  Destination{ChooseEndpoint(config.endpoint, config.rank),
              config.key,
              config.spool,
              std::filesystem::current_path(ignored).string(),
              MonotonicClockId(),
              UnixOffsetNs(),
              config.buffer_bytes}
      .Transfer(settings);
  SendFiles(keeper, file.get());
  kept_ = true;
}

void Journal::Save(const std::function<void(Archive&)>& save) noexcept {
  int next = head().checkpoint.load() == 1 ? 2 : 1;
  try {
    Archive archive = head().Checkpoint(Archive::kSave, next);
    save(archive);
  } catch (const std::exception&) {
    next = 0;
  }
  head().checkpoint.store(next);
}

void Journal::ThreadBegins() noexcept {
  if (!kept_) return;
  pthread_mutex_lock(&head().alive);
  auto starting = JournalHead::State::kStarting;
  head().state.compare_exchange_strong(starting, JournalHead::State::kShipping);
}

void Journal::ThreadEnds() noexcept {
  if (kept_) pthread_mutex_unlock(&head().alive);
}

void Journal::NoteAlive(std::int64_t now_ns) noexcept {
  if (kept_) head().alive_ns.store(now_ns, std::memory_order_release);
}

void Journal::Withdraw() noexcept {
  if (!kept_) return;
  ++Box()->recorders;
  NoteStopped(false);
}

void Journal::NoteStopped(bool told_exit_code) noexcept {
  using State = JournalHead::State;
  if (kept_) head().state.store(told_exit_code ? State::kStoppedWithExitCode : State::kStopped);
}

}  // namespace rankscope::internal
