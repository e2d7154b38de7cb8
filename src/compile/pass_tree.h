#pragma once

#include <cstdint>
#include <vector>

#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/name.h"

namespace rankscope::internal {

/// The places of one compile, with the time of each. It reads no clock and takes no lock.
///
/// It keeps no intervals. A place counts its open runs and its children's, and is charged the time
/// since the last change whenever a count changes. That gives the union of the intervals however
/// they overlap, in constant space. Times must never go back.
class PassTree {
 public:
  using Index = std::uint32_t;

  /// The compile itself. It is nobody's child, so among children 0 means none.
  static constexpr Index kRoot = 0;
  static constexpr int kMaxDepth = 256;
  static constexpr Index kMaxPlaces = 65536;

  PassTree();

  /// Finds or adds a place. Gives kRoot if that would pass a limit.
  Index Child(Index parent, Name name, PassKind kind, std::uint64_t key);

  bool Has(Index index) const { return index < nodes_.size(); }
  bool AtDepthLimit(Index index) const { return nodes_[index].depth == kMaxDepth; }
  bool AtTop(Index index) const { return nodes_[index].parent == kRoot; }

  void Open(Index index, std::int64_t now_ns) noexcept;
  void Close(Index index, std::int64_t start_ns, std::int64_t now_ns, Status status) noexcept;
  void Record(Index index, const IrChange& change);

  /// Fills in the times and the passes. The root must have been closed.
  void Report(CompileMetrics& metrics) const;

 private:
  struct Node {
    Node(Index parent_index, Name place_name, PassKind place_kind, std::uint64_t place_key)
        : key(place_key), name(place_name), parent(parent_index), kind(place_kind) {}

    void Advance(std::int64_t now_ns) noexcept;

    std::uint64_t key;
    Name name;
    Index parent;
    Index next_in_bucket = 0;
    Index first_child = 0;
    Index last_child = 0;
    Index next_sibling = 0;
    std::int32_t open = 0;
    std::int32_t open_children = 0;
    std::int16_t depth = 0;
    PassKind kind;
    Status status = Status::kOk;
    Index ir = 0;  ///< Into changes_, from 1.
    std::int64_t changed_ns = 0;
    std::int64_t runs = 0;
    std::int64_t start_ns = 0;
    std::int64_t duration_ns = 0;
    std::int64_t self_ns = 0;
    std::int64_t summed_ns = 0;
    std::int64_t max_ns = 0;
  };

  Index& Bucket(Index parent, Name name, std::uint64_t key) noexcept;
  void Grow();
  void List(Index parent, std::optional<std::size_t> above, std::vector<PassTiming>& out) const;

  std::vector<Node> nodes_;
  std::vector<Index> buckets_;  ///< A power of two, and at least one for each node.
  std::vector<IrChange> changes_;
};

}  // namespace rankscope::internal
