#include "ship/source.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/json.h"
#include "base/notices.h"
#include "base/random.h"
#include "record/call_slot.h"
#include "record/comm_state.h"
#include "record/extension.h"
#include "record/operation_slot.h"
#include "record/switches.h"

namespace rankscope::internal {
namespace {

// For each list in a heartbeat. Even if all of its text needs escaping, the message stays legal.
constexpr std::size_t kMaxListRows = 2048;
constexpr std::size_t kMaxListBytes = std::size_t{512} << 10;

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

template <typename Row>
void Describe(const OperationStart& start, OpId::TextBuffer& op, Row& row) {
  row.rank = start.rank;
  row.op = start.op.Format(op);
  row.name = start.name.text();
  row.start_ns = start.start_ns;
}

}  // namespace

Source::Source(const Config& config)
    : batcher_(Format("{:016x}", RandomBits()), config.buffer_bytes),
      writer_(batcher_, config.rank),
      reader_(writer_),
      host_(HostName()),
      clock_id_(MonotonicClockId()),
      role_(config.role),
      attempt_(config.attempt) {}

void Source::Flush() {
  Drain();
  Drain();  // Ends that came from another thread than their begins take a second round.
  SampleCounters();
  batcher_.Seal();
}

template <typename Lister>
void Source::List(State& state, Lister list) {
  Encoder& encoder = state.encoder;
  const std::size_t row_limit = encoder.rows() + kMaxListRows;
  const std::size_t byte_limit = encoder.bytes() + kMaxListBytes;
  list([&](auto row) {
    row.rank = writer_.Rank(row.rank);
    if constexpr (std::is_same_v<decltype(row), PendingRow>) watch_.Note(row);
    if (encoder.rows() < row_limit && encoder.bytes() < byte_limit) {
      encoder.Add(row);
    } else {
      state.cut = true;
    }
  });
}

void Source::ListExtensions(State& state) {
  List(state, [](const auto& add) {
    ForEachExtension([&](Extension& extension) { extension.ListPending(add); });
  });
}

void Source::ListOperations(State& state) {
  List(state, [](const auto& add) {
    OperationSlot::VisitOpen(false, [&](const OperationStart& start, const HeldOperation&) {
      OpId::TextBuffer op;
      PendingRow row;
      Describe(start, op, row);
      row.what = "operation";
      row.started = 1;
      add(row);
    });
  });
}

void Source::ListCalls(State& state) {
  List(state, [&](const auto& add) { reader_.ListCalls(add); });
}

void Source::ListThreads(State& state) {
  List(state, [&](const auto& add) { reader_.ListPending(add); });
  // After the calls, so that no pending call is beyond `enqueued_seq`.
  List(state, [](const auto& add) { CommState::List(add); });
}

void Source::ListQuietThreads(State& state) {
  reader_.ForEachThread([&](std::int32_t id, std::int64_t ns) { watch_.Note(id, ns, false); });
  List(state, [&](const auto& add) { watch_.List(reader_.progress_ns(), add); });
}

Json Source::Header(const char* type, State& state, std::optional<std::int64_t> clock_max_ns) {
  auto notes = Notes();
  if (std::exchange(state.cut, false)) {
    notes["pending"] = Format("too much is open: a heartbeat's lists end after {} rows or {} KiB",
                              kMaxListRows, kMaxListBytes >> 10);
  }
  if (const std::uint64_t overflows = NameOverflows()) {
    notes["names"] = Format("the limit of {} names was reached: {} more became \"(overflow)\"",
                            kMaxNames, overflows);
  }
  const RowTotals totals = batcher_.Totals();
  Json header;
  header["type"] = type;
  header["source"] = batcher_.source();
  header["progress_ns"] = reader_.progress_ns();
  header["recorded"] = totals.recorded;
  header["dropped"] = totals.dropped_by_reason;
  header["notes"] = notes;
  header["cpu"] = cpu_.Read();
  header["clock_max_ns"] = clock_max_ns ? Json(*clock_max_ns) : Json();
  Json& process = header["process"];
  process["host"] = host_;
  process["pid"] = getpid();
  process["program"] = program_invocation_short_name;
  process["role"] = role_;
  process["ranks"] = writer_.ranks();
  process["attempt"] = attempt_;
  process["started_ns"] = started_ns_;
  process["clock_id"] = clock_id_;
  process["clock_base_ns"] = UnixOffsetNs();
  process["version"] = RANKSCOPE_VERSION_TEXT;
  header["time_ns"] = NowNs();
  return header;
}

Message Source::Heartbeat(std::optional<std::int64_t> clock_max_ns) {
  Message message;
  message.type = Message::Type::kHeartbeat;
  const Outbox& outbox = batcher_.outbox();
  Json header;
  if (goodbye_) {
    // The process's state may be another Recorder's by now, so repeat what the goodbye said.
    header = Json::parse(goodbye_->header);
    for (const char* key : {"seq", "first_row", "rows"}) header.erase(key);
    header["type"] = "heartbeat";
  } else {
    ListExtensions(heartbeat_state_);
    ListOperations(heartbeat_state_);
    ListCalls(heartbeat_state_);
    ListThreads(heartbeat_state_);
    ListQuietThreads(heartbeat_state_);
    header = Header("heartbeat", heartbeat_state_, clock_max_ns);
  }
  header["oldest"] = outbox.oldest_seq();
  header["rows_before"] = outbox.confirmed_rows();
  if (goodbye_) {
    message.header = Dump(header);
    message.payload = goodbye_->payload;
  } else {
    heartbeat_state_.encoder.Finish(header, message);
  }
  return message;
}

void Source::Finish(std::optional<std::int64_t> clock_max_ns) {
  ListCalls(goodbye_state_);
  reader_.AbandonCalls();
  ListOperations(goodbye_state_);
  OperationSlot::VisitOpen(true, [&](const OperationStart& start, const HeldOperation&) {
    OpId::TextBuffer op;
    OperationRow row;
    Describe(start, op, row);
    row.status = ToString(Status::kUnfinished);
    writer_.Add(row);
  });
  // What its holder closed first is on its way into a ring.
  const std::int64_t give_up_ns = NowNs() + 100 * kMillisecondNs;
  while ((OperationSlot::AnyClosing() || CallSlot::AnyClosing()) && NowNs() < give_up_ns) {
    std::this_thread::yield();
  }
  switches.shipping.store(false);
  Drain();
  Drain();
  ListThreads(goodbye_state_);
  reader_.AbandonOpen();
  SampleCounters();
  batcher_.FreezeDrops();
  batcher_.Seal();
  Json header = Header("goodbye", goodbye_state_, clock_max_ns);
  batcher_.Push(Message::Type::kGoodbye, header, goodbye_state_.encoder, 0);
  goodbye_ = batcher_.outbox().held().back();
  CommState::ForgetClosed();
}

}  // namespace rankscope::internal
