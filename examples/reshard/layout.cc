#include "layout.h"

#include <algorithm>

namespace reshard {
namespace {

Box TileOf(const Job& job, const Tensor& tensor, const Extent& grid, int rank) {
  const std::uint64_t tile = rank % (grid[0] * grid[1]);
  const auto edge = [&](int axis, std::uint64_t index) {
    return tensor.shape[axis] * index / grid[axis];
  };
  const std::uint64_t i = tile / grid[1];
  const std::uint64_t j = tile % grid[1];
  return {edge(0, i), edge(1, j) * job.element_bytes, edge(0, i + 1) - edge(0, i),
          (edge(1, j + 1) - edge(1, j)) * job.element_bytes};
}

/// Calls visit(offset, expected byte) for each byte of the shards.
template <typename Visit>
void ForEachByte(const std::vector<Shard>& shards, Visit visit) {
  constexpr std::uint32_t kStride = 0x9e3779b1;
  for (std::uint64_t tensor = 0; tensor < shards.size(); ++tensor) {
    const Box box = shards[tensor].box;
    for (std::uint64_t row = 0; row < box.height; ++row) {
      std::uint64_t seed = ((tensor << 40) + box.row + row + 1) * 0x9e3779b97f4a7c15;
      seed = (seed ^ (seed >> 32)) * 0xd6e8feb86659fd93;
      auto state = static_cast<std::uint32_t>((seed >> 32) + box.column * kStride);
      const std::uint64_t start = shards[tensor].offset + row * box.width;
      for (std::uint64_t column = 0; column < box.width; ++column, state += kStride) {
        visit(start + column, static_cast<std::uint8_t>(state >> 24));
      }
    }
  }
}

}  // namespace

Box Box::Intersect(const Box& other) const {
  const std::uint64_t top = std::max(row, other.row);
  const std::uint64_t left = std::max(column, other.column);
  const std::uint64_t bottom = std::min(row + height, other.row + other.height);
  const std::uint64_t right = std::min(column + width, other.column + other.width);
  if (bottom <= top || right <= left) return {};
  return {top, left, bottom - top, right - left};
}

Layout::Layout(const Job& job, int rank) : chunk_bytes(job.chunk_bytes) {
  const auto place = [&](std::vector<Shard>& shards, const Box& box) {
    shards.push_back({box, staging_offset});
    staging_offset += box.bytes();
  };
  for (const Tensor& each : job.tensors) place(old_shards, TileOf(job, each, each.old_grid, rank));
  for (const Tensor& each : job.tensors) place(new_shards, TileOf(job, each, each.new_grid, rank));
  total_bytes = Outbox(job.ranks);
}

void Fill(const std::vector<Shard>& shards, std::uint8_t* memory) {
  ForEachByte(shards, [memory](std::uint64_t at, std::uint8_t value) { memory[at] = value; });
}

std::uint64_t CountWrongBytes(const std::vector<Shard>& shards, const std::uint8_t* memory) {
  std::uint64_t wrong = 0;
  ForEachByte(shards, [&](std::uint64_t at, std::uint8_t value) { wrong += memory[at] != value; });
  return wrong;
}

}  // namespace reshard
