#pragma once

#include <cstdint>
#include <memory>

#include "job.h"
#include "transport.h"

namespace reshard {

/// A mailbox for each pair of ranks, in memory that the agents inherit: make it before they fork.
/// The mapping has no name, so it takes no room in /dev/shm and goes with its last process.
class SharedFabric {
 public:
  explicit SharedFabric(const Job& job);
  ~SharedFabric();
  SharedFabric(const SharedFabric&) = delete;
  SharedFabric& operator=(const SharedFabric&) = delete;

  /// The fabric must outlive the result.
  std::unique_ptr<Transport> Join(int rank) const;

 private:
  struct Header;
  class Member;

  int ranks_;
  std::uint64_t chunk_bytes_;
  std::size_t mapped_bytes_;
  Header* header_;
};

}  // namespace reshard
