#include "capture/nccl/call.h"

#include <cstring>
#include <string_view>

#include "capture/nccl/data_types.h"

namespace rankscope::nccl_plugin {
namespace {

void SetPeer(Call& call, std::int32_t given) {
  const bool rooted = call.row.kind >= RANKSCOPE_BROADCAST && call.row.kind <= RANKSCOPE_SCATTER;
  call.row.peer = rooted || call.is_message() ? given : RANKSCOPE_NONE;
}

void SetSize(Call& call, std::uint64_t count, const Word& datatype, int members) {
  const std::int32_t kind = call.row.kind;
  const bool shares = (kind >= RANKSCOPE_ALL_GATHER && kind <= RANKSCOPE_ALL_TO_ALL) ||
                      kind == RANKSCOPE_GATHER || kind == RANKSCOPE_SCATTER;
  const std::string_view word = datatype.data();
  for (const DataType& type : kDataTypes) {
    if (type.theirs != word) continue;
    call.row.dtype = type.ours;
    if (__builtin_mul_overflow(count, type.bytes * (shares ? members : 1), &call.row.bytes)) {
      call.row.bytes = RANKSCOPE_NONE;
    }
    return;
  }
}

}  // namespace

void Call::Issue(Ticket issued_as, const Event& event, int members) {
  const Issued& issued = event.issued;
  ticket = issued_as;
  context.step = issued.step;
  context.rank = issued.rank;
  context.origin = issued.origin;
  std::memcpy(context.op, issued.op, sizeof(issued.op));
  in_open_group = event.grouped;
  recorded = event.recorded;
  group = issued.group != 0 ? issued.group : ticket;
  row.kind = event.kind;
  row.thread = issued.thread;
  row.stream = issued.stream;
  row.enqueue_ns = issued.time_ns;
  SetPeer(*this, issued.peer);
  SetSize(*this, issued.count, issued.datatype, members);
}

void Call::Launch(Ticket launched_as, const Event& event, int members) {
  const Launched& launched = event.launched;
  if (launched.time_ns != 0) {
    row.enqueue_ns = launched.time_ns;
    context.step = launched.step;
    context.op[0] = '\0';
  }
  if (row.kind != event.kind || row.bytes < 0) {
    row.kind = event.kind;
    SetSize(*this, launched.count, launched.datatype, members);
    // By now NCCL has turned these into bytes.
    if (row.kind == RANKSCOPE_ALL_GATHER || row.kind == RANKSCOPE_BROADCAST) row.dtype = nullptr;
  }
  ticket = launched_as;
  recorded = event.recorded;
  row.seq = launched.seq;
  SetPeer(*this, launched.peer);
  algorithm = launched.algorithm;
  protocol = launched.protocol;
  channels = launched.channels;
}

const rankscope_watched_call* Call::Row(const char* device) {
  row.context = &context;
  row.order = static_cast<std::int64_t>(ticket);
  row.algorithm = algorithm.data();
  row.protocol = protocol.data();
  row.device = device;
  return &row;
}

}  // namespace rankscope::nccl_plugin
