#include "compile/pass_tree.h"

#include <algorithm>
#include <utility>

namespace rankscope::internal {
namespace {

constexpr std::size_t kFirstCapacity = 64;

constexpr IrChange kUnknown;

/// Lets emplace_back build an aggregate where it goes, with no clearing first and no move after.
template <typename Make>
struct InPlace {
  explicit InPlace(Make function) : make(function) {}
  operator PassTiming() const { return make(); }
  Make make;
};

std::string Join(const std::string& path, std::string_view name) {
  std::string joined;
  joined.reserve(path.size() + 1 + name.size());
  joined.append(path).append(1, '/').append(name);
  return joined;
}

/// Wraps around, as a sum of hashes must.
template <typename T>
void Add(std::optional<T>& sum, const std::optional<T>& value) {
  if (!value) return;
  sum = static_cast<T>(static_cast<std::uint64_t>(sum.value_or(0)) +
                       static_cast<std::uint64_t>(*value));
}

}  // namespace

PassTree::PassTree() : buckets_(kFirstCapacity) {
  nodes_.reserve(kFirstCapacity);
  nodes_.emplace_back(kRoot, Name(), PassKind::kStage, 0);
}

PassTree::Index& PassTree::Bucket(Index parent, Name name, std::uint64_t key) noexcept {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const std::uint64_t mixed = (key * kOdd + (std::uint64_t{parent} << 20) + name.id()) * kOdd;
  return buckets_[(mixed >> 40) & (buckets_.size() - 1)];
}

void PassTree::Grow() {
  nodes_.reserve(buckets_.size() * 4);
  buckets_ = std::vector<Index>(buckets_.size() * 4);
  for (Index index = 1; index < nodes_.size(); ++index) {
    Node& node = nodes_[index];
    node.next_in_bucket = std::exchange(Bucket(node.parent, node.name, node.key), index);
  }
}

PassTree::Index PassTree::Child(Index parent, Name name, PassKind kind, std::uint64_t key) {
  for (Index index = Bucket(parent, name, key); index != 0; index = nodes_[index].next_in_bucket) {
    const Node& node = nodes_[index];
    if (node.key == key && node.name == name && node.parent == parent && node.kind == kind) {
      return index;
    }
  }
  const auto index = static_cast<Index>(nodes_.size());
  if (index > kMaxPlaces || AtDepthLimit(parent)) return kRoot;
  if (index == buckets_.size()) Grow();

  Node& node = nodes_.emplace_back(parent, name, kind, key);
  Node& above = nodes_[parent];
  node.depth = static_cast<std::int16_t>(above.depth + 1);
  node.next_in_bucket = std::exchange(Bucket(parent, name, key), index);
  (above.last_child == 0 ? above.first_child : nodes_[above.last_child].next_sibling) = index;
  above.last_child = index;
  return index;
}

void PassTree::Node::Advance(std::int64_t now_ns) noexcept {
  const std::int64_t elapsed_ns = now_ns - std::exchange(changed_ns, now_ns);
  if (open == 0) return;
  duration_ns += elapsed_ns;
  if (open_children == 0) self_ns += elapsed_ns;
}

void PassTree::Open(Index index, std::int64_t now_ns) noexcept {
  Node& node = nodes_[index];
  node.Advance(now_ns);
  ++node.open;
  if (node.runs++ == 0) node.start_ns = now_ns;
  if (index == kRoot) return;
  nodes_[node.parent].Advance(now_ns);
  ++nodes_[node.parent].open_children;
}

void PassTree::Close(Index index, std::int64_t start_ns, std::int64_t now_ns,
                     Status status) noexcept {
  Node& node = nodes_[index];
  node.Advance(now_ns);
  --node.open;
  node.summed_ns += now_ns - start_ns;
  node.max_ns = std::max(node.max_ns, now_ns - start_ns);
  if (node.status == Status::kOk) node.status = status;
  if (index == kRoot) return;
  nodes_[node.parent].Advance(now_ns);
  --nodes_[node.parent].open_children;
}

void PassTree::Record(Index index, const IrChange& change) {
  Node& node = nodes_[index];
  if (node.ir == 0) {
    changes_.emplace_back();
    node.ir = static_cast<Index>(changes_.size());
  }
  IrChange& sum = changes_[node.ir - 1];
  Add(sum.size_before, change.size_before);
  Add(sum.size_after, change.size_after);
  Add(sum.hash, change.hash);
}

void PassTree::Report(CompileMetrics& metrics) const {
  const Node& root = nodes_[kRoot];
  metrics.start_ns = root.start_ns;
  metrics.duration_ns = root.duration_ns;
  metrics.unaccounted_ns = root.self_ns;
  metrics.passes.reserve(nodes_.size() - 1);
  List(kRoot, std::nullopt, metrics.passes);
}

void PassTree::List(Index parent, std::optional<std::size_t> above,
                    std::vector<PassTiming>& out) const {
  for (Index index = nodes_[parent].first_child; index != 0; index = nodes_[index].next_sibling) {
    const Node& node = nodes_[index];
    if (node.runs == 0) continue;
    const std::size_t position = out.size();
    out.emplace_back(InPlace([&] {
      const std::string_view name = node.name.text();
      const IrChange& change = node.ir == 0 ? kUnknown : changes_[node.ir - 1];
      return PassTiming{std::string(name), above ? Join(out[*above].path, name) : std::string(name),
                        position,          above,
                        node.depth - 1,    node.kind,
                        node.status,       node.runs,
                        node.start_ns,     node.duration_ns,
                        node.self_ns,      node.summed_ns,
                        node.max_ns,       change.size_before,
                        change.size_after, change.hash};
    }));
    if (node.first_child != 0) List(index, position, out);
  }
}

}  // namespace rankscope::internal
