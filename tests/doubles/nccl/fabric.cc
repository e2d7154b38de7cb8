#include "doubles/nccl/fabric.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "doubles/cuda/machine.h"

namespace rankscope::doubles {

/// By how many splits one rank can be ahead of another.
constexpr std::uint64_t kSplitsAhead = 16;

// These live in memory that starts as zeros.
struct Pipe {
  static constexpr std::size_t kBytes = std::size_t{256} << 10;

  std::atomic<std::uint64_t> written;
  std::atomic<std::uint64_t> read;
  char bytes[kBytes];
};

struct Fabric::Header {
  std::atomic<std::uint64_t> joined;
  std::atomic<std::uint64_t> gpus[kMostRanks];
  std::atomic<std::uint64_t> splits[kMostRanks];
  Choice choices[kMostRanks][kSplitsAhead];
};

namespace {

/// Copies as much as fits, or as is there.
std::size_t Copy(Pipe& pipe, bool outgoing, char* data, std::size_t wanted) {
  const std::uint64_t written = pipe.written.load();
  const std::uint64_t read = pipe.read.load();
  const std::size_t at = (outgoing ? written : read) % Pipe::kBytes;
  const std::size_t ready = outgoing ? Pipe::kBytes - (written - read) : written - read;
  const std::size_t count = std::min({wanted, ready, Pipe::kBytes - at});
  if (count == 0) return 0;
  if (outgoing) {
    std::memcpy(pipe.bytes + at, data, count);
    pipe.written += count;
  } else {
    std::memcpy(data, pipe.bytes + at, count);
    pipe.read += count;
  }
  return count;
}

}  // namespace

Fabric::Fabric(const ncclUniqueId& id, int rank, int size, int device)
    : name_(id.internal, strnlen(id.internal, sizeof(id.internal))),
      bytes_(sizeof(Header) + sizeof(Pipe) * kLanes * size * size),
      size_(size) {
  const int file = shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes_)) != 0) {
    Violation("no shared memory for " + name_ + ": " + std::strerror(errno));
  }
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) Violation("cannot map " + name_);
  header_ = static_cast<Header*>(memory);

  const char* host = std::getenv("NCCL_HOSTID");
  header_->gpus[rank] = std::hash<std::string>()(host != nullptr ? host : "") + device;
  if (++header_->joined == static_cast<std::uint64_t>(size)) shm_unlink(name_.c_str());
}

Fabric::~Fabric() { munmap(header_, bytes_); }

ncclResult_t Fabric::JoinResult() const {
  if (header_->joined < static_cast<std::uint64_t>(size_)) return ncclInProgress;
  for (int a = 0; a < size_; ++a) {
    for (int b = 0; b < a; ++b) {
      if (header_->gpus[a] == header_->gpus[b]) return ncclInvalidUsage;
    }
  }
  return ncclSuccess;
}

std::uint64_t Fabric::Choose(int rank, Choice choice) {
  header_->choices[rank][header_->splits[rank] % kSplitsAhead] = choice;
  return header_->splits[rank]++;
}

std::optional<std::vector<Fabric::Choice>> Fabric::Choices(std::uint64_t split) const {
  std::vector<Choice> choices;
  for (int rank = 0; rank < size_; ++rank) {
    if (header_->splits[rank] <= split) return std::nullopt;
    choices.push_back(header_->choices[rank][split % kSplitsAhead]);
  }
  return choices;
}

Pipe& Fabric::pipe(Lane lane, int from, int to) const {
  return reinterpret_cast<Pipe*>(header_ + 1)[(lane * size_ + from) * size_ + to];
}

bool Transfer::Move(bool& moved) {
  for (;;) {
    const bool in_label = done < sizeof(Label);
    if (!in_label && !outgoing && (received.bytes != label.bytes || received.call != label.call)) {
      return false;
    }
    if (done == sizeof(Label) + label.bytes) return true;
    char* at = in_label ? reinterpret_cast<char*>(outgoing ? &label : &received) + done
                        : data + (done - sizeof(Label));
    const std::size_t count =
        Copy(*pipe, outgoing, at, sizeof(Label) + (in_label ? 0 : label.bytes) - done);
    if (count == 0) return false;
    done += count;
    moved = true;
  }
}

}  // namespace rankscope::doubles
