#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace reshard {

/// The pass that gave a transfer its final form.
enum class Origin : std::int32_t { kRoute, kPack, kChunk };
inline constexpr std::array<const char*, 3> kOriginNames = {"route", "pack", "chunk"};

/// A strided copy within one rank's memory.
struct Copy {
  std::uint64_t from;
  std::uint64_t from_pitch;
  std::uint64_t to;
  std::uint64_t to_pitch;
  std::uint64_t width;
  std::uint64_t height;
};

/// One send or receive.
struct Message {
  std::int32_t peer;
  Origin origin;
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// What one rank does between two collectives, in this order. It has at most one send and one
/// receive for each peer.
struct Step {
  std::vector<Copy> packs;  ///< Into the outboxes, or straight into the rank's own new shards.
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Copy> unpacks;
};

/// One rank's steps. All ranks have the same number.
using Program = std::vector<Step>;

struct Plan {
  std::vector<Program> programs;  ///< By rank.
  std::uint64_t sent_bytes = 0;   ///< Over all links; a relayed byte counts for each hop.
};

}  // namespace reshard
