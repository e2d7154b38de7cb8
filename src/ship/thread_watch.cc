#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <tuple>
#include <utility>

#include "record/stack_reader.h"
#include "ship/proc_files.h"
#include "ship/vitals.h"

namespace rankscope::internal {
namespace {

constexpr std::int64_t kQuietNs = 2 * kSecondNs;
constexpr std::size_t kMaxThreads = 8;
constexpr std::size_t kMaxStackBytes = 8192;

/// How a system call names its file: by a descriptor or a path as its first argument, or by a
/// folder's descriptor and then a path.
enum class Names { kNothing, kDescriptor, kPath, kPathAt };

struct SystemCall {
  long number;
  const char* name;
  Names names;
};

#define RANKSCOPE_CALL(name, names) \
  SystemCall { SYS_##name, #name, Names::names }
// Those that can last. Any other is given by its number.
// clang-format off
constexpr std::array kSystemCalls = {
    RANKSCOPE_CALL(read, kDescriptor), RANKSCOPE_CALL(readv, kDescriptor),
    RANKSCOPE_CALL(pread64, kDescriptor), RANKSCOPE_CALL(preadv, kDescriptor),
    RANKSCOPE_CALL(write, kDescriptor), RANKSCOPE_CALL(writev, kDescriptor),
    RANKSCOPE_CALL(pwrite64, kDescriptor), RANKSCOPE_CALL(pwritev, kDescriptor),
    RANKSCOPE_CALL(sendfile, kDescriptor), RANKSCOPE_CALL(fsync, kDescriptor),
    RANKSCOPE_CALL(fdatasync, kDescriptor), RANKSCOPE_CALL(close, kNothing),
    RANKSCOPE_CALL(flock, kDescriptor), RANKSCOPE_CALL(fcntl, kDescriptor),
    RANKSCOPE_CALL(ioctl, kDescriptor), RANKSCOPE_CALL(fstat, kDescriptor),
    RANKSCOPE_CALL(getdents64, kDescriptor), RANKSCOPE_CALL(ftruncate, kDescriptor),
    RANKSCOPE_CALL(fallocate, kDescriptor), RANKSCOPE_CALL(connect, kDescriptor),
    RANKSCOPE_CALL(accept, kDescriptor), RANKSCOPE_CALL(accept4, kDescriptor),
    RANKSCOPE_CALL(recvfrom, kDescriptor), RANKSCOPE_CALL(recvmsg, kDescriptor),
    RANKSCOPE_CALL(sendto, kDescriptor), RANKSCOPE_CALL(sendmsg, kDescriptor),
    RANKSCOPE_CALL(openat, kPathAt), RANKSCOPE_CALL(newfstatat, kPathAt),
    RANKSCOPE_CALL(statx, kPathAt), RANKSCOPE_CALL(faccessat, kPathAt),
    RANKSCOPE_CALL(mkdirat, kPathAt), RANKSCOPE_CALL(unlinkat, kPathAt),
    RANKSCOPE_CALL(readlinkat, kPathAt), RANKSCOPE_CALL(renameat2, kPathAt),
    RANKSCOPE_CALL(statfs, kPath), RANKSCOPE_CALL(futex, kNothing),
    RANKSCOPE_CALL(nanosleep, kNothing), RANKSCOPE_CALL(clock_nanosleep, kNothing),
    RANKSCOPE_CALL(ppoll, kNothing), RANKSCOPE_CALL(pselect6, kNothing),
    RANKSCOPE_CALL(epoll_pwait, kNothing), RANKSCOPE_CALL(wait4, kNothing),
    RANKSCOPE_CALL(waitid, kNothing), RANKSCOPE_CALL(sched_yield, kNothing),
    RANKSCOPE_CALL(rt_sigtimedwait, kNothing), RANKSCOPE_CALL(rt_sigsuspend, kNothing),
    RANKSCOPE_CALL(io_getevents, kNothing), RANKSCOPE_CALL(msync, kNothing),
    RANKSCOPE_CALL(mmap, kNothing), RANKSCOPE_CALL(munmap, kNothing),
    RANKSCOPE_CALL(restart_syscall, kNothing),
#ifdef SYS_open  // Newer architectures have only the forms above.
    RANKSCOPE_CALL(open, kPath), RANKSCOPE_CALL(stat, kPath), RANKSCOPE_CALL(lstat, kPath),
    RANKSCOPE_CALL(access, kPath), RANKSCOPE_CALL(mkdir, kPath), RANKSCOPE_CALL(unlink, kPath),
    RANKSCOPE_CALL(rename, kPath), RANKSCOPE_CALL(readlink, kPath), RANKSCOPE_CALL(poll, kNothing),
    RANKSCOPE_CALL(select, kNothing), RANKSCOPE_CALL(epoll_wait, kNothing),
    RANKSCOPE_CALL(pause, kNothing),
#endif
};
// clang-format on

/// It never asks the file's own file system, which may be what hangs.
std::string FileOf(int descriptor) {
  const std::string link =
      descriptor == AT_FDCWD ? "/proc/self/cwd" : Format("/proc/self/fd/{}", descriptor);
  std::string path(PATH_MAX, '\0');
  path.resize(std::max<ssize_t>(0, readlink(link.c_str(), path.data(), path.size())));
  return path;
}

/// The kernel copies it, so memory that has been freed meanwhile cannot fault.
std::string TextAt(std::uintptr_t address) {
  std::string text(PATH_MAX, '\0');
  const iovec to{text.data(), text.size()};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const iovec from{reinterpret_cast<void*>(address), text.size()};
  process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  text.resize(strnlen(text.data(), text.size()));
  return text;
}

std::string NamedFile(Names names, std::uintptr_t first, std::uintptr_t second) {
  if (names == Names::kNothing) return {};
  if (names == Names::kDescriptor) return FileOf(static_cast<int>(first));
  std::string path = TextAt(names == Names::kPath ? first : second);
  if (!path.empty() && path.front() == '/') return path;
  const int from = names == Names::kPath ? AT_FDCWD : static_cast<int>(first);
  if (path.empty()) return from == AT_FDCWD ? path : FileOf(from);
  const std::string folder = FileOf(from);
  return folder.empty() ? path : Format("{}/{}", folder == "/" ? "" : folder, path);
}

/// The system call in which a thread is blocked, and its file. Either may be empty.
std::pair<std::string, std::string> BlockedIn(std::int32_t thread) {
  const std::string text = ReadThreadFile(thread, "syscall");
  char* rest = nullptr;
  const long number = std::strtol(text.c_str(), &rest, 10);
  if (rest == text.c_str() || number < 0) return {};  // It runs, or is in a page fault.
  const auto* const call = std::find_if(kSystemCalls.begin(), kSystemCalls.end(),
                                        [&](const SystemCall& c) { return c.number == number; });
  if (call == kSystemCalls.end()) return {std::to_string(number), {}};
  const std::uintptr_t first = std::strtoull(rest, &rest, 16);
  std::string file = NamedFile(call->names, first, std::strtoull(rest, nullptr, 16));
  // If the thread has moved on, the descriptor or the memory may hold something else by now.
  if (!file.empty() && ReadThreadFile(thread, "syscall") != text) file.clear();
  return {call->name, file};
}

const char* StateName(char letter) noexcept {
  switch (letter) {
    case 'R':
      return "running";
    case 'S':
      return "sleeping";
    case 'D':
      return "disk_wait";
    case 'T':
    case 't':
      return "stopped";
    default:
      return "";
  }
}

}  // namespace

ThreadWatch::Look ThreadWatch::LookAt(std::int32_t thread) {
  Look look;
  const std::string stat = ReadThreadFile(thread, "stat");  // As in "71 (any name) S 1 ...".
  const std::size_t begin = stat.find('(');
  const std::size_t end = stat.rfind(')');
  if (begin < end && end != std::string::npos && end + 2 < stat.size()) {
    look.name = stat.substr(begin + 1, end - begin - 1);
    look.state = StateName(stat[end + 2]);
  }
  if (look.state != "running") std::tie(look.syscall, look.file) = BlockedIn(thread);
  if (const rankscope_stack_reader read_stack = stack_reader.load()) {
    look.stack.resize(kMaxStackBytes);
    look.stack.resize(
        std::min(kMaxStackBytes, read_stack(thread, look.stack.data(), kMaxStackBytes)));
  }
  return look;
}

void ThreadWatch::Note(std::int32_t thread, std::int64_t progress_ns, bool has_open) {
  if (thread <= 0) return;
  Noted& noted = noted_[thread];
  noted.progress_ns = std::max(noted.progress_ns, progress_ns);
  noted.has_open |= has_open;
}

void ThreadWatch::List(std::int64_t progress_ns, const std::function<void(const ThreadRow&)>& add) {
  const std::int32_t main = getpid();
  const std::int64_t quiet_since_ns = NowNs() - kQuietNs;
  noted_.try_emplace(main, Noted{progress_ns, false});
  // One with nothing open may just have no work, which matters only if no other thread has any.
  std::vector<std::tuple<bool, bool, std::int64_t, std::int32_t>> quiet;
  for (const auto& [thread, noted] : std::exchange(noted_, {})) {
    if (noted.progress_ns <= quiet_since_ns &&
        (thread == main || noted.has_open || progress_ns <= quiet_since_ns)) {
      quiet.emplace_back(thread == main, noted.has_open, noted.progress_ns, thread);
    }
  }
  std::sort(quiet.begin(), quiet.end(), std::greater<>());

  auto earlier = std::exchange(looks_, {});
  for (const auto& [is_main, has_open, since_ns, thread] : quiet) {
    if (looks_.size() == kMaxThreads) break;
    const auto cpu_ns = ThreadCpuNs(thread);
    if (!cpu_ns) continue;
    Look& look = looks_[thread] = std::move(earlier[thread]);
    if (look.cpu_ns != *cpu_ns) look = LookAt(thread);
    look.cpu_ns = *cpu_ns;
    ThreadRow row;
    row.thread = thread;
    row.name = look.name;
    row.progress_ns = since_ns > 0 ? since_ns : kNull<I64>;
    row.state = look.state;
    row.syscall = look.syscall;
    row.file = look.file;
    row.stack = look.stack;
    add(row);
  }
}

}  // namespace rankscope::internal
