#include "monitor/node_lock.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <functional>
#include "base/format.h"

namespace rankscope::monitor {

using internal::Format;

NodeLock::NodeLock(const std::string& key)
    : name_(Format("rankscope-monitor/{}/{:x}", getuid(), std::hash<std::string>()(key))) {}

// The lock is a name in the abstract socket namespace. Nothing ever listens on it.
bool NodeLock::TryAcquire() {
  if (socket_) return true;
  Descriptor attempt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t size = name_.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  if (bind(attempt.get(), reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + size) != 0) {
    return errno != EADDRINUSE;
  }
  socket_ = std::move(attempt);
  return true;
}

}  // namespace rankscope::monitor
