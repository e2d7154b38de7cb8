#include "channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace reshard {
namespace {

template <typename Move>
void MoveAll(std::size_t size, Move move) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = move(done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) throw Channel::Closed();
    done += moved;
  }
}

}  // namespace

Channel::~Channel() { close(fd_); }

void Channel::Write(const void* data, std::size_t size) const {
  MoveAll(size, [&](std::size_t done) {
    return send(fd_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
  });
}

void Channel::Read(void* data, std::size_t size) const {
  MoveAll(size, [&](std::size_t done) {
    return recv(fd_, static_cast<char*>(data) + done, size - done, 0);
  });
}

}  // namespace reshard
