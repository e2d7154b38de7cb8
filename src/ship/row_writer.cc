#include "ship/row_writer.h"

#include "record/attributes.h"
#include "record/comm_state.h"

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

void RowWriter::AddEnded(const Begun& begun, std::int64_t duration_ns, Status status) {
  if (begun.record == Record::kScope) {
    AddSpan(begun.context, begun.thread, begun.value, begun.depth, begun.start_ns, duration_ns,
            status);
  } else if (begun.record == Record::kCall) {
    AddCall(begun, duration_ns, status);
    begun.call.comm->Release();
  }
}

void RowWriter::AddCall(const Begun& begun, std::int64_t duration_ns, Status status) {
  if (!batcher_.Admit()) return;
  CollectiveRow row;
  begun.call.comm->Describe(begun.context, row);
  row.rank = Rank(row.rank);
  row.op = OpCell(begun.context.op);
  row.step = OrNull<I64>(begun.context.step);
  row.origin = NameCell(begun.context.origin.id());
  row.seq = begun.call.seq;
  row.kind = ToString(static_cast<CollectiveKind>(begun.value));
  row.peer = begun.call.peer;
  row.dtype = NameCell(begun.call.dtype.id());
  row.num_ops = 1;
  row.bytes = begun.call.bytes;
  row.enqueue_ns = row.start_ns = begun.start_ns;
  row.duration_ns = row.blocked_ns = duration_ns;
  row.timer = HostCell();
  row.status = StatusCell(status);
  encoder_.Add(row);
}

void RowWriter::AddPublished(TableId table, const void* row) {
  if (table == TableId::kOperationRow) {
    OperationRow operation = *static_cast<const OperationRow*>(row);
    const std::string attributes = Attributes::ToJson(operation.attributes.view());
    operation.attributes = attributes;
    Add(operation);
    return;
  }
#define RANKSCOPE_ADD(Row, name) \
  if (table == Row::kId) Add(*static_cast<const Row*>(row));
  RANKSCOPE_BATCH_TABLES(RANKSCOPE_ADD)
}

}  // namespace rankscope::internal
