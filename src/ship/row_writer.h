#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <type_traits>
#include <vector>

#include "record/call_slot.h"
#include "record/names.h"
#include "record/ring.h"
#include "ship/batcher.h"

namespace rankscope::internal {

/// Something that a thread has begun.
struct Begun {
  Record record;
  std::uint16_t exceptions;
  std::int16_t depth;   ///< How many scopes were open on its thread.
  std::uint32_t value;  ///< A name, or a CollectiveKind.
  std::int32_t thread;
  std::uint64_t position;
  std::int64_t start_ns;
  Context context;
  CallBody call;

  /// For Record::kCall.
  CallStart AsCall() const noexcept {
    return {call.comm,  call.bytes, call.peer,
            kNull<I32>, call.dtype, static_cast<CollectiveKind>(value),
            false,      call.seq,   0,
            context};
  }
};

inline constexpr int kMaxDepth = 256;

template <typename Row, typename = void>
inline constexpr bool kHasRank = false;
template <typename Row>
inline constexpr bool kHasRank<Row, std::void_t<decltype(Row::rank)>> = true;

/// Makes rows of what threads have recorded, and notes which ranks they speak for.
class RowWriter {
 public:
  RowWriter(Batcher& batcher, std::optional<int> process_rank);

  /// The per-scope cost of the shipper: no text is hashed or compared here.
  [[gnu::always_inline]] inline void AddSpan(const Context& context, std::int32_t thread,
                                             std::uint32_t name, std::int16_t depth,
                                             std::int64_t start_ns, std::int64_t duration_ns,
                                             Status status) {
    if (depth >= kMaxDepth) return batcher_.CountDrop(Drop::kTooDeep);
    if (!batcher_.Admit()) return;
    SpanRow row;
    row.rank = Rank(OrNull<I32>(context.rank));
    row.op = OpCell(context.op);
    row.step = OrNull<I64>(context.step);
    row.thread = thread;
    row.name = NameCell(name);
    row.depth = depth;
    row.start_ns = start_ns;
    row.duration_ns = duration_ns;
    row.timer = HostCell();
    row.status = StatusCell(status);
    encoder_.Add(row);
  }

  /// Adds the row of a scope or call, if any, and gives up its reference to a communicator.
  void AddEnded(const Begun& begun, std::int64_t duration_ns, Status status);

  /// A call's row. `duration_ns` and `blocked_ns` may be null.
  void AddCall(const CallStart& call, std::int64_t start_ns, std::int64_t duration_ns,
               std::int64_t blocked_ns, Status status);

  /// False if it was dropped.
  template <typename Row>
  bool Add(Row row) {
    if (!batcher_.Admit()) return false;
    if constexpr (kHasRank<Row>) row.rank = Rank(row.rank);
    encoder_.Add(row);
    return true;
  }

  /// A row that Publish put in a ring.
  void AddPublished(TableId table, const void* row);

  /// The rank itself, or for null the process's.
  std::int32_t Rank(std::int32_t rank) {
    if (rank == kNull<I32>) return process_rank_;
    if (rank != last_rank_) NoteRank(rank);
    return rank;
  }

  void SetProcessRank(std::int32_t rank);

  void Transfer(Archive& archive);

  const std::set<std::int32_t>& ranks() const noexcept { return ranks_; }

 private:
  void NoteRank(std::int32_t rank);

  Text NameCell(std::uint32_t name) {
    if (name >= names_.size()) names_.resize(name + 1);
    return encoder_.Cached(names_[name], [name] { return NameText(name); });
  }
  Text OpCell(const OpId& op) {
    if (op != last_op_) {
      last_op_ = op;
      op_ = {};
    }
    return encoder_.Cached(op_, [&] { return op.Format(op_text_); });
  }
  Text StatusCell(Status status) {
    return encoder_.Cached(statuses_[static_cast<std::size_t>(status)],
                           [status] { return ToString(status); });
  }
  Text HostCell() {
    return encoder_.Cached(host_, [] { return "host"; });
  }

  Batcher& batcher_;
  Encoder& encoder_;
  std::int32_t process_rank_;
  std::int32_t last_rank_ = kNull<I32>;
  std::set<std::int32_t> ranks_;
  std::vector<Encoder::CachedIndex> names_;
  std::array<Encoder::CachedIndex, static_cast<std::size_t>(Status::kCancelled) + 1> statuses_;
  std::array<Encoder::CachedIndex, 256> kinds_;
  Encoder::CachedIndex comm_label_;
  Encoder::CachedIndex comm_id_;
  std::uint64_t last_comm_ = 0;
  Encoder::CachedIndex host_;
  Encoder::CachedIndex op_;
  OpId last_op_;
  OpId::TextBuffer op_text_{};
};

}  // namespace rankscope::internal
