#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cerrno>
#include <system_error>

namespace rankscope::internal {
namespace {

/// Such a kernel charges a file's pages when they are touched, and refuses with SIGBUS.
bool NeverOvercommits() noexcept {
  const Descriptor file(open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC));
  char mode = 0;
  return file && read(file.get(), &mode, 1) == 1 && mode == '2';
}

}  // namespace

Descriptor MakeMemoryFile(std::size_t bytes) noexcept {
  if (NeverOvercommits()) {
    errno = ENOMEM;
    return Descriptor();
  }
  constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC.
  Descriptor file(static_cast<int>(syscall(SYS_memfd_create, "rankscope", kCloseOnExec)));
  if (file && file.get() <= STDERR_FILENO) {  // The host has closed it, and may still write to it.
    file = Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  return file && GrowMemoryFile(file.get(), bytes) ? std::move(file) : Descriptor();
}

bool GrowMemoryFile(int file, std::size_t bytes) noexcept {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    errno = EFBIG;
    return false;
  }
  return ftruncate(file, static_cast<off_t>(bytes)) == 0;
}

char* MapMemory(int file, std::size_t offset, std::size_t bytes, void* place) noexcept {
  const int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | MAP_NORESERVE |
                    (place != nullptr ? MAP_FIXED : 0);
  void* memory =
      mmap(place, bytes, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_NOHUGEPAGE);               // One would make idle parts resident.
  if (file >= 0) madvise(memory, bytes, MADV_DONTDUMP);  // So would a core dump.
  return static_cast<char*>(memory);
}

Mapping::Mapping(int file, std::size_t bytes) : data_(MapMemory(file, 0, bytes)), size_(bytes) {
  if (data_ == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot map memory");
  madvise(data_, size_, MADV_DONTFORK);
}

Mapping::~Mapping() {
  if (fork_generation_ == ForkGeneration()) munmap(data_, size_);
}

void DiscardPages(char* start, std::size_t bytes) noexcept {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % page;
  if (bytes <= skipped) return;
  start += skipped;
  bytes = (bytes - skipped) / page * page;
  // The first is for a file's pages, and is refused for others.
  if (madvise(start, bytes, MADV_REMOVE) != 0) madvise(start, bytes, MADV_DONTNEED);
}

}  // namespace rankscope::internal
