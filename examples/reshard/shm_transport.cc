#include "shm_transport.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <numeric>
#include <random>
#include <system_error>

namespace reshard {

using rankscope::CollectiveKind;

/// The mailboxes' bytes follow it.
struct SharedFabric::Header {
  std::uint64_t comm_id;
  pthread_barrier_t barrier;
  /// Two sets, used in turn, so that one can be written while a slow rank still reads the other.
  std::array<std::array<std::uint64_t, kMaxRanks>, 2> addends;
  std::array<sem_t, kMaxRanks * kMaxRanks> full;
};

class SharedFabric::Member : public Transport {
 public:
  Member(const SharedFabric& fabric, int rank)
      : fabric_(fabric),
        shared_(*fabric.header_),
        rank_(rank),
        world_("world", shared_.comm_id, rank, fabric.ranks_, AllRanks(fabric.ranks_)) {}

  void Load(std::vector<std::uint8_t> memory) override { memory_ = std::move(memory); }
  std::vector<std::uint8_t> Unload() override { return std::move(memory_); }

  void RunCopies(rankscope::Name name, const std::vector<Copy>& copies) override {
    const rankscope::ScopedTimer timer(name);
    for (const Copy& copy : copies) {
      for (std::uint64_t row = 0; row < copy.height; ++row) {
        std::memcpy(&memory_[copy.to + row * copy.to_pitch],
                    &memory_[copy.from + row * copy.from_pitch], copy.width);
      }
    }
  }

  // A send never waits: the collective that ended the last step saw every mailbox emptied.
  void Exchange(const Step& step) override {
    for (const Message& send : step.sends) {
      const rankscope::ContextScope tags(OriginOf(send));
      const rankscope::CollectiveTimer timer(world_, CollectiveKind::kSend, send.bytes, send.peer);
      const std::size_t box = Mailbox(rank_, send.peer);
      std::memcpy(BytesOf(box), &memory_[send.offset], send.bytes);
      sem_post(&shared_.full[box]);
    }
    for (const Message& recv : step.receives) {
      const rankscope::ContextScope tags(OriginOf(recv));
      const rankscope::CollectiveTimer timer(world_, CollectiveKind::kRecv, recv.bytes, recv.peer);
      const std::size_t box = Mailbox(recv.peer, rank_);
      while (sem_wait(&shared_.full[box]) != 0 && errno == EINTR) {
      }
      std::memcpy(&memory_[recv.offset], BytesOf(box), recv.bytes);
    }
  }

  std::uint64_t AllReduce(std::uint64_t value) override {
    const rankscope::CollectiveTimer timer(world_, CollectiveKind::kAllReduce, sizeof value);
    auto& addends = shared_.addends[reductions_++ % 2];
    addends[rank_] = value;
    pthread_barrier_wait(&shared_.barrier);
    return std::accumulate(addends.begin(), addends.end(), std::uint64_t{0});
  }

 private:
  std::size_t Mailbox(int from, int to) const { return from * fabric_.ranks_ + to; }

  std::uint8_t* BytesOf(std::size_t mailbox) const {
    return reinterpret_cast<std::uint8_t*>(&shared_ + 1) + mailbox * fabric_.chunk_bytes_;
  }

  const SharedFabric& fabric_;
  Header& shared_;
  int rank_;
  rankscope::Communicator world_;
  std::vector<std::uint8_t> memory_;
  std::uint64_t reductions_ = 0;
};

SharedFabric::SharedFabric(const Job& job)
    : ranks_(job.ranks),
      chunk_bytes_(job.chunk_bytes),
      mapped_bytes_(sizeof(Header) + chunk_bytes_ * ranks_ * ranks_) {
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map the mailboxes");
  }
  header_ = new (mapping) Header{};
  // Random, so that two jobs that report to one collector never have their calls matched.
  std::random_device random;
  header_->comm_id = std::uniform_int_distribution<std::uint64_t>()(random);
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&header_->barrier, &between_processes, ranks_);
  pthread_barrierattr_destroy(&between_processes);
  for (sem_t& full : header_->full) sem_init(&full, /*pshared=*/1, 0);
}

SharedFabric::~SharedFabric() { munmap(header_, mapped_bytes_); }

std::unique_ptr<Transport> SharedFabric::Join(int rank) const {
  return std::make_unique<Member>(*this, rank);
}

}  // namespace reshard
