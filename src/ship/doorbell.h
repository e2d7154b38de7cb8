#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/clock.h"

namespace rankscope::internal {

/// Lets one thread sleep until another rings, a descriptor becomes readable, or time is up.
class Doorbell {
 public:
  Doorbell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (event_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  ~Doorbell() { close(event_); }
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;

  void Ring() const noexcept { eventfd_write(event_, 1); }

  /// True if `descriptor`, which may be -1, ended the wait.
  bool Wait(std::int64_t timeout_ns, int descriptor) const noexcept {
    std::array<pollfd, 2> watched = {{{event_, POLLIN, 0}, {descriptor, POLLIN, 0}}};
    const timespec timeout{timeout_ns / kSecondNs, timeout_ns % kSecondNs};
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
    if (((watched[0].revents | watched[1].revents) & ~POLLIN) != 0) {
      nanosleep(&timeout, nullptr);  // Someone closed a descriptor. Do not spin on it.
    } else if (eventfd_t rings = 0; watched[0].revents != 0) {
      eventfd_read(event_, &rings);
    }
    return watched[1].revents != 0;
  }

 private:
  int event_;
};

}  // namespace rankscope::internal
