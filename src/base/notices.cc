#include "base/notices.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "base/format.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kMaxWarnings = 64;
constexpr std::size_t kMaxNotes = 256;
constexpr std::size_t kMaxNoticeBytes = 1024;

struct Notices {
  std::mutex mutex;
  std::set<std::string> warned;
  std::map<std::string, std::string> notes;
};
ProcessLocal<Notices> notices;

std::string Printable(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = i + 1 < text.size() ? static_cast<unsigned char>(text[i + 1]) : 0;
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // A C1 control.
      result += Format("\\u{:04x}", next);
      ++i;
    } else if (byte < 0x20 || byte == 0x7F) {
      result += Format("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

/// A full pipe on stderr must not hold the host up, nor a closed one cost it a SIGPIPE.
void WriteToStderr(const std::string& line) noexcept {
  pollfd stream{STDERR_FILENO, POLLOUT, 0};
  if (poll(&stream, 1, /*timeout=*/10) == 0) return;
  sigset_t pipe_signal, before;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
  if (write(STDERR_FILENO, line.data(), line.size()) < 0 && errno == EPIPE) {
    const timespec no_wait{};
    sigtimedwait(&pipe_signal, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void Warn(std::string_view text) noexcept try {
  const std::string line = "rankscope: " + Printable(text.substr(0, kMaxNoticeBytes)) + "\n";
  Notices& state = notices.Get();
  {
    const std::lock_guard lock(state.mutex);
    if (state.warned.size() >= kMaxWarnings || !state.warned.insert(line).second) return;
  }
  WriteToStderr(line);
} catch (const std::bad_alloc&) {
  return;
}

void SetNote(std::string_view subject, std::string_view reason) noexcept try {
  Notices& state = notices.Get();
  const std::string key(subject.substr(0, kMaxNoticeBytes));
  const std::lock_guard lock(state.mutex);
  if (reason.empty()) {
    state.notes.erase(key);
  } else if (state.notes.size() < kMaxNotes || state.notes.count(key) != 0) {
    state.notes[key] = reason.substr(0, kMaxNoticeBytes);
  } else {
    state.notes["notes"] = Format("only the first {} notes are kept", kMaxNotes);
  }
} catch (const std::bad_alloc&) {
  return;
}

std::map<std::string, std::string> Notes() {
  Notices& state = notices.Get();
  const std::lock_guard lock(state.mutex);
  return state.notes;
}

}  // namespace rankscope::internal
