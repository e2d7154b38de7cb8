#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "capture/mpi/hooks.h"

namespace rankscope::mpi {

/// A receive that began with a probe, so that the probe's wait is that receive's.
struct Probe {
  rankscope_call* call = nullptr;
  int source = 0;  ///< What was asked for.
  bool found = false;
  MPI_Status message{};
};

/// This rank's membership of an intracommunicator.
struct Comm : std::enable_shared_from_this<Comm> {
  Comm(const char* label, std::uint64_t agreed_id, int own_rank, std::vector<int> world_ranks);
  ~Comm();

  std::int64_t size() const noexcept { return static_cast<std::int64_t>(members.size()); }

  const std::uint64_t id;
  const int rank;
  const std::vector<int> members;
  rankscope_comm* const recorded;
  std::int64_t neighbors = 0;  ///< How many it sends to in its topology.

  // Under the TableLock.
  Probe probe;
  std::unordered_map<std::uint64_t, std::uint64_t> children;  ///< How many of each kind it has had.
};

/// Null where calls are not recorded: outside MPI_Init and MPI_Finalize, and on a communicator that
/// is unknown, which is noted.
Comm* Find(MPI_Comm handle) noexcept;

/// Follows `handle` until it is freed.
void Keep(MPI_Comm handle, std::shared_ptr<Comm> comm) noexcept;

void StartCommunicators() noexcept;
void StopCommunicators() noexcept;

}  // namespace rankscope::mpi
