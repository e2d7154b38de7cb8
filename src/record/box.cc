#include "record/box.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>

#include "base/mapping.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kBoxBytes = std::size_t{32} << 20;
constexpr std::size_t kLargestPageBytes = std::size_t{64} << 10;

struct OwnBox {
  void Hold(Descriptor descriptor) noexcept {
    struct stat status {};
    if (descriptor) fstat(descriptor.get(), &status);
    device = status.st_dev;
    inode = status.st_ino;
    file = descriptor.release();
    file_bytes = kBoxBytes;
  }

  char* start = nullptr;
  int file = -1;
  dev_t device = 0;
  ino_t inode = 0;
  std::size_t file_bytes = 0;
  std::atomic<std::size_t> used{sizeof(BoxHead)};  // Not in the box: a fork's child goes on here.
};

OwnBox no_box;
std::atomic<OwnBox*> own_box{nullptr};

OwnBox* MakeBox() noexcept try {
  const std::string socket = KeeperSocket();
  if (socket.empty() || access(socket.c_str(), W_OK) != 0) return &no_box;
  Descriptor file = MakeMemoryFile(kBoxBytes);
  char* start = file ? MapMemory(file.get(), 0, kBoxBytes) : nullptr;
  if (start == nullptr) return &no_box;
  auto* box = new OwnBox;
  box->start = start;
  box->Hold(std::move(file));
  return box;
} catch (const std::bad_alloc&) {
  return &no_box;
}

OwnBox& TheBox() noexcept {
  OwnBox* box = own_box.load(std::memory_order_acquire);
  if (box != nullptr) return *box;
  const int host_errno = errno;
  OwnBox* fresh = MakeBox();
  if (own_box.compare_exchange_strong(box, fresh)) {
    box = fresh;
  } else if (fresh != &no_box) {
    munmap(fresh->start, kBoxBytes);
    close(fresh->file);
    delete fresh;
  }
  errno = host_errno;
  return *box;
}

void AddEntry(Boxed kind, std::uint32_t tag, std::size_t offset, std::size_t bytes) noexcept {
  BoxHead& head = *Box();
  const std::uint32_t index = head.listed.fetch_add(1);
  if (index >= head.entries.size()) return head.overflowed.store(true);
  BoxHead::Entry& entry = head.entries[index];
  entry.tag = tag;
  entry.offset = offset;
  entry.bytes = bytes;
  entry.kind.store(kind, std::memory_order_release);
}

}  // namespace

std::string KeeperSocket() {
  const char* folder = secure_getenv("RANKSCOPE_BLACK_BOX");
  return folder != nullptr && *folder == '/' ? std::string(folder) + "/keeper" : "";
}

BoxHead* Box() noexcept { return reinterpret_cast<BoxHead*>(TheBox().start); }

int BoxFile() noexcept {
  const OwnBox& box = TheBox();
  struct stat status {};
  const bool ours = box.file >= 0 && fstat(box.file, &status) == 0 && status.st_ino == box.inode &&
                    status.st_dev == box.device;
  return ours ? box.file : -1;
}

void* TakeFromBox(std::size_t bytes) noexcept {
  OwnBox& box = TheBox();
  if (box.start == nullptr) return nullptr;
  const std::size_t alignment = bytes >= 128 ? 128 : bytes >= 32 ? 64 : 8;
  // Thousands of open operations must leave room for names.
  const std::size_t limit = bytes > kPageBytes ? kBoxBytes / 4 * 3 : kBoxBytes;
  for (std::size_t used = box.used.load();;) {
    const std::size_t offset = (used + alignment - 1) / alignment * alignment;
    if (offset + bytes > limit) break;
    if (box.used.compare_exchange_weak(used, offset + bytes)) return box.start + offset;
  }
  Box()->overflowed.store(true);
  return nullptr;
}

char* AddPoolToBox(std::uint32_t index, std::size_t bytes) noexcept {
  OwnBox& box = TheBox();
  const int file = BoxFile();
  const std::size_t offset = box.file_bytes;
  const std::size_t end = (offset + bytes + kLargestPageBytes - 1) & ~(kLargestPageBytes - 1);
  if (file < 0 || !GrowMemoryFile(file, end)) return nullptr;
  char* memory = MapMemory(file, offset, bytes);
  if (memory == nullptr) return nullptr;
  box.file_bytes = end;
  AddEntry(Boxed::kPool, index, offset, bytes);
  return memory;
}

bool InBox(const void* memory) noexcept {
  const auto start = reinterpret_cast<std::uintptr_t>(TheBox().start);
  return start != 0 && reinterpret_cast<std::uintptr_t>(memory) - start < kBoxBytes;
}

void ListInBox(Boxed kind, std::uint32_t tag, const void* memory, std::size_t bytes) noexcept {
  if (InBox(memory)) AddEntry(kind, tag, static_cast<const char*>(memory) - TheBox().start, bytes);
}

bool ReplaceBox() noexcept {
  OwnBox* box = own_box.load();
  if (box == nullptr || box->start == nullptr) return false;
  const int host_errno = errno;
  if (const int file = BoxFile(); file >= 0) close(file);
  Descriptor file = MakeMemoryFile(kBoxBytes);
  if (!file || MapMemory(file.get(), 0, kBoxBytes, box->start) == nullptr) {
    file = Descriptor();
    MapMemory(-1, 0, kBoxBytes, box->start);
  }
  box->Hold(std::move(file));
  errno = host_errno;
  return true;
}

}  // namespace rankscope::internal
