#pragma once

#include <cstdint>
#include <vector>

#include "job.h"
#include "layout.h"
#include "program.h"

// The compiler's IR, stages and passes. They know nothing of telemetry: compiler.cc adds that.

namespace reshard {

struct Piece {
  std::size_t tensor;
  Box box;
};

/// Pieces that travel together to the rank `to`.
struct Transfer {
  std::vector<Piece> pieces;
  std::vector<int> holders;  ///< The ranks that have the data.
  int to = 0;
  std::vector<int> path;  ///< From a holder to `to`; one rank for a local copy.
  Origin origin = Origin::kRoute;
  int step = 0;  ///< Of the first hop. Each further hop is one step later.

  std::uint64_t bytes() const;
};

struct Ir {
  const Job* job = nullptr;
  std::vector<Layout> layouts;  ///< By rank.
  std::vector<Transfer> transfers;
  int steps = 0;
};

/// One transfer for each overlap of a new shard with an old tile. `job` must outlive the result.
Ir Lower(const Job& job);

/// Picks each transfer's cheapest holder and path; of equal ones, that over the least busy ranks.
void Route(Ir& ir);

/// Joins small transfers that take the same path.
void Pack(Ir& ir);

/// Splits transfers that are larger than a chunk.
void Chunk(Ir& ir);

/// Gives each transfer the first step at which its links are free.
void Schedule(Ir& ir);

Plan Emit(const Ir& ir);

}  // namespace reshard
