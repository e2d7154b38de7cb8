#pragma once

#include <cstdint>
#include <vector>

#include "job.h"

namespace reshard {

/// Part of a tensor, in rows and in bytes along a row.
struct Box {
  std::uint64_t row = 0;
  std::uint64_t column = 0;
  std::uint64_t height = 0;
  std::uint64_t width = 0;

  std::uint64_t bytes() const { return height * width; }
  Box Intersect(const Box& other) const;
};

/// The tile that a rank holds of one tensor, row by row from `offset` in the rank's memory.
struct Shard {
  Box box;
  std::uint64_t offset = 0;

  std::uint64_t OffsetOf(const Box& part) const {
    return offset + (part.row - box.row) * box.width + (part.column - box.column);
  }
};

/// One rank's memory: the old shards, the new shards, then the staging buffers.
struct Layout {
  Layout(const Job& job, int rank);

  std::uint64_t Outbox(int peer) const { return staging_offset + 3 * peer * chunk_bytes; }

  /// Two a peer, used in turn, so that a relay can send one on while the other fills.
  std::uint64_t Inbox(int peer, int step) const {
    return Outbox(peer) + (1 + step % 2) * chunk_bytes;
  }

  std::vector<Shard> old_shards;  ///< One for each of the job's tensors.
  std::vector<Shard> new_shards;
  std::uint64_t chunk_bytes = 0;
  std::uint64_t staging_offset = 0;
  std::uint64_t total_bytes = 0;
};

/// Writes the shards' contents. Each byte is a hash of its tensor and its place in that tensor.
void Fill(const std::vector<Shard>& shards, std::uint8_t* memory);

/// The number of bytes that differ from what Fill would write.
std::uint64_t CountWrongBytes(const std::vector<Shard>& shards, const std::uint8_t* memory);

}  // namespace reshard
