#pragma once

// Carries the bytes between the ranks of one communicator, in one process or several.

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rankscope::doubles {

struct Pipe;

/// One rank's view of the shared memory behind a communicator.
class Fabric {
 public:
  /// A send and the receive's "ready" travel apart from collectives, so they can overtake them.
  enum Lane { kCollective, kData, kReady, kLanes };

  static constexpr int kMostRanks = 16;

  /// Joins, and does not wait for the others.
  Fabric(const ncclUniqueId& id, int rank, int size, int device);
  ~Fabric();
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;

  /// In progress until all have joined. Invalid usage if two share a GPU and NCCL_HOSTID.
  ncclResult_t JoinResult() const;

  struct Choice {
    int color;
    int key;
  };

  /// Posts this rank's choice for the next split, and gives the split's number.
  std::uint64_t Choose(int rank, Choice choice);

  /// Every rank's choice for that split, once all have chosen.
  std::optional<std::vector<Choice>> Choices(std::uint64_t split) const;

  const std::string& name() const { return name_; }

  Pipe& pipe(Lane lane, int from, int to) const;

 private:
  struct Header;

  std::string name_;
  Header* header_;
  std::size_t bytes_;
  int size_;
};

/// One message on its way into or out of a pipe.
struct Transfer {
  struct Label {
    std::int64_t arrival_ns = 0;  ///< When the sender's GPU reached the call.
    std::uint64_t bytes = 0;
    std::uint64_t call = 0;
  };

  /// Moves what it can, and says whether it is complete. A message that is not the expected one
  /// never completes: ranks that disagree hang.
  bool Move(bool& moved);

  Pipe* pipe = nullptr;
  bool outgoing = false;
  char* data = nullptr;
  Label label;
  Label received;
  std::size_t done = 0;
};

}  // namespace rankscope::doubles
