#include "base/clock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>

namespace rankscope::internal {
namespace {

std::int64_t Read(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecondNs + time.tv_nsec;
}

std::string FirstLine(const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::array<char, 128> text{};
  const ssize_t size = read(file, text.data(), text.size() - 1);
  close(file);
  const std::string lines = size > 0 ? text.data() : "";
  return lines.substr(0, lines.find('\n'));
}

ino_t Inode(const char* path) noexcept {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

std::atomic<std::int64_t> unix_offset_ns{0};

}  // namespace

std::int64_t UnixOffsetNs() noexcept {
  std::int64_t offset = unix_offset_ns.load(std::memory_order_relaxed);
  if (offset == 0) {
    const std::int64_t measured = (Read(CLOCK_REALTIME) - Read(CLOCK_MONOTONIC)) | 1;
    if (unix_offset_ns.compare_exchange_strong(offset, measured)) offset = measured;
  }
  return offset;
}

void SetUnixOffsetNs(std::int64_t offset_ns) noexcept { unix_offset_ns.store(offset_ns); }

std::int64_t NowNs() noexcept {
  const std::int64_t offset = UnixOffsetNs();
  return Read(CLOCK_MONOTONIC) + offset;
}

std::string MonotonicClockId() {
  std::string boot = FirstLine("/proc/sys/kernel/random/boot_id");
  const ino_t time_namespace = Inode("/proc/self/ns/time");
  if (boot.empty() || time_namespace == 0) return boot;  // Before Linux 5.6 there are none.
  // The shift tells clocks apart better than the namespace's number does: numbers are used again,
  // and containers get namespaces that shift nothing. The file describes that of our children.
  if (time_namespace != Inode("/proc/self/ns/time_for_children")) return {};
  const std::string shift = FirstLine("/proc/self/timens_offsets");  // "monotonic SECONDS NS"
  const std::size_t name_end = shift.find(' ');
  if (name_end == std::string::npos) return {};
  char* rest = nullptr;
  const std::int64_t seconds = std::strtoll(shift.c_str() + name_end, &rest, 10);
  const std::int64_t shift_ns = seconds * kSecondNs + std::strtoll(rest, nullptr, 10);
  return shift_ns == 0 ? boot : boot + "/" + std::to_string(shift_ns);
}

}  // namespace rankscope::internal
