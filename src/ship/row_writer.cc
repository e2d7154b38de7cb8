#include "ship/row_writer.h"

#include "record/attributes.h"
#include "record/comm_state.h"
#include "record/packed_row.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kMaxRanksListed = 4096;

}  // namespace

RowWriter::RowWriter(Batcher& batcher, std::optional<int> process_rank)
    : batcher_(batcher), encoder_(batcher.encoder()), process_rank_(OrNull<I32>(process_rank)) {
  if (process_rank) NoteRank(*process_rank);
}

void RowWriter::NoteRank(std::int32_t rank) {
  last_rank_ = rank;
  if (ranks_.size() < kMaxRanksListed) ranks_.insert(rank);
}

void RowWriter::SetProcessRank(std::int32_t rank) {
  ranks_.erase(process_rank_);
  NoteRank(process_rank_ = rank);
}

void RowWriter::Transfer(Archive& archive) {
  std::vector<std::int32_t> ranks(ranks_.begin(), ranks_.end());
  archive(process_rank_, ranks);
  if (archive.loading()) ranks_.insert(ranks.begin(), ranks.end());
}

void RowWriter::AddEnded(const Begun& begun, std::int64_t duration_ns, Status status) {
  if (begun.record == Record::kScope) {
    AddSpan(begun.context, begun.thread, begun.value, begun.depth, begun.start_ns, duration_ns,
            status);
  } else if (begun.record == Record::kCall) {
    AddCall(begun.AsCall(), begun.start_ns, duration_ns, duration_ns, status);
    begun.call.comm->Release();
  }
}

void RowWriter::AddCall(const CallStart& call, std::int64_t start_ns, std::int64_t duration_ns,
                        std::int64_t blocked_ns, Status status) {
  if (!batcher_.Admit()) return;
  CollectiveRow row;
  call.comm->Describe(call.context, row);
  if (last_comm_ != call.comm->number()) {
    last_comm_ = call.comm->number();
    comm_label_ = comm_id_ = {};
  }
  row.comm = encoder_.Cached(comm_label_, [&] { return row.comm.view(); });
  row.comm_id = encoder_.Cached(comm_id_, [&] { return row.comm_id.view(); });
  row.rank = Rank(row.rank);
  row.op = OpCell(call.context.op);
  row.step = OrNull<I64>(call.context.step);
  row.origin = NameCell(call.context.origin.id());
  row.seq = call.seq;
  row.kind = encoder_.Cached(kinds_[static_cast<std::uint8_t>(call.kind)],
                             [&] { return ToString(call.kind); });
  row.peer = call.peer;
  row.tag = call.tag;
  row.dtype = NameCell(call.dtype.id());
  row.num_ops = 1;
  row.bytes = call.bytes;
  row.enqueue_ns = row.start_ns = start_ns;
  row.duration_ns = duration_ns;
  row.blocked_ns = blocked_ns;
  row.timer = HostCell();
  row.status = StatusCell(status);
  encoder_.Add(row);
}

void RowWriter::AddPublished(TableId table, const void* row) {
  if (table == TableId::kOperationRow) {
    OperationRow operation = UnpackRow<OperationRow>(row);
    const std::string attributes = Attributes::ToJson(operation.attributes.view());
    operation.attributes = attributes;
    Add(operation);
    return;
  }
#define RANKSCOPE_ADD(Row, name) \
  if (table == Row::kId) Add(UnpackRow<Row>(row));
  RANKSCOPE_BATCH_TABLES(RANKSCOPE_ADD)
}

}  // namespace rankscope::internal
