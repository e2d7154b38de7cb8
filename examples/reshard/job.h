#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace reshard {

inline constexpr std::uint64_t kMaxRanks = 64;

/// Rows, then columns. A vector is one row.
using Extent = std::array<std::uint64_t, 2>;

/// A layout cuts a tensor into a grid of tiles, numbered row by row. Rank r holds tile
/// r mod (number of tiles), so fewer tiles than ranks means replicas.
struct Tensor {
  std::string name;
  Extent shape;
  Extent old_grid;
  Extent new_grid;
};

/// Carries data both ways between two ranks.
struct Link {
  int a;
  int b;
  double latency_us;
  double gb_per_s;
};

struct Job {
  std::string name;
  int ranks = 0;
  std::vector<std::vector<int>> nodes;  ///< Each node's ranks.
  std::uint64_t element_bytes = 0;
  std::uint64_t chunk_bytes = 0;  ///< The largest message.
  std::vector<Link> links;
  std::vector<Tensor> tensors;
};

/// Reads and checks a job file. Throws std::runtime_error, which names the file and the field.
Job ReadJob(const std::string& path);

}  // namespace reshard
