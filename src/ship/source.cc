#include "ship/source.h"

#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "base/collectors.h"
#include "base/format.h"
#include "base/json.h"
#include "base/notices.h"
#include "base/random.h"
#include "record/call_slot.h"
#include "record/comm_state.h"
#include "record/extension.h"
#include "record/operation_slot.h"
#include "record/packed_row.h"
#include "record/switches.h"

namespace rankscope::internal {
namespace {

// For each list in a heartbeat. Even if all of its text needs escaping, the message stays legal.
constexpr std::size_t kMaxListRows = 2048;
constexpr std::size_t kMaxListBytes = std::size_t{512} << 10;

/// How much of the rings may wait for a checkpoint.
constexpr std::uint64_t kMostUnreleasedSlots = 16384;

std::string FirstCollector(const Config& config) {
  std::string first = SplitEndpoints(config.endpoint).front();
  if (config.sink || first == ChooseEndpoint(config.endpoint, config.rank)) first.clear();
  return first;
}

template <typename Row>
void Describe(const OperationStart& start, OpId::TextBuffer& op, Row& row) {
  row.rank = start.rank;
  row.op = start.op.Format(op);
  row.name = start.name.text();
  row.start_ns = start.start_ns;
}

}  // namespace

Source::Source(const Config& config, bool kept)
    : journal_(config, kept),
      batcher_(Format("{:016x}", RandomBits()), config.buffer_bytes,
               Outbox(journal_.log(), journal_.log_bytes())),
      writer_(batcher_, config.rank),
      reader_(writer_),
      host_(HostName()),
      clock_id_(MonotonicClockId()),
      collectors_(config.sink ? 1 : SplitEndpoints(config.endpoint).size()),
      first_collector_(FirstCollector(config)),
      program_(program_invocation_short_name),
      pid_(getpid()),
      role_(config.role),
      attempt_(config.attempt) {
  CommState::DeferFreeing(committing_);
  if (committing_) reader_.Retain([this] { CommitIfDue(); });
  Commit();
}

Source::Source(const Config& config, JournalHead& dead, Ending ending) : Source(config, false) {
  dead_ns_ = std::max(dead.alive_ns.load(), ending.time_ns.value_or(0));
  reader_.Retain([] {});
  Archive checkpoint = dead.Checkpoint(Archive::kLoad, dead.checkpoint);
  Transfer(checkpoint, &dead);
  if (goodbye_.seq == 0) {
    Drain();
    Drain();
    dead_ns_ = std::max(*dead_ns_, reader_.progress_ns());
  }
  if (ending.died && !ending.time_ns) ending.time_ns = dead_ns_;  // The last sign of life.
  if (goodbye_.seq == 0) {
    ListSavedExtensions(goodbye_state_);
    Finish(std::nullopt, ending);
    return;
  }
  // A heartbeat tells how it ended, and the answer to the goodbye shows that it has arrived.
  ending_ = std::move(ending);
  if (batcher_.outbox().empty()) batcher_.outbox().Repeat(goodbye_);
}

void Source::Transfer(Archive& archive, JournalHead* dead) {
  batcher_.Transfer(archive, dead != nullptr ? dead->log() : nullptr);
  writer_.Transfer(archive);
  reader_.Transfer(archive, dead_ns_.value_or(0));
  archive(host_, program_, pid_, role_, attempt_, started_ns_, extension_rows_ns_);
  archive(goodbye_.type, goodbye_.seq, goodbye_.header, goodbye_.payload);
  archive.Size(extension_rows_);
  for (std::vector<char>& row : extension_rows_) archive(row);
  const auto current = Notes();
  std::vector<std::pair<std::string, std::string>> notes(current.begin(), current.end());
  archive.Size(notes);
  for (auto& [subject, reason] : notes) {
    archive(subject, reason);
    if (archive.loading()) SetNote(subject, reason);
  }
}

void Source::Commit() {
  if (!committing_) return;
  batcher_.Seal();
  journal_.Save([this](Archive& archive) { Transfer(archive, nullptr); });
  journal_.NoteAlive(NowNs());
  committed_seq_ = batcher_.outbox().next_seq();
  reader_.Release();
  CommState::Sweep();
}

void Source::CommitIfDue() {
  // A batch is sealed a little early, here, or each full one would be followed by a scrap.
  if (committed_seq_ != batcher_.outbox().next_seq() || batcher_.NearlyFull() ||
      reader_.unreleased_slots() >= std::min(RingCapacity() / 8, kMostUnreleasedSlots)) {
    Commit();
  }
}

double Source::Drain() {
  const double fullest = reader_.Drain();
  CommitIfDue();
  return fullest;
}

void Source::SampleCounters() {
  counters_.Sample(writer_, Now());
  Commit();
}

std::int64_t Source::SealIfOld(std::int64_t now_ns) {
  journal_.NoteAlive(NowNs());
  const std::int64_t wait_ns = batcher_.SealIfOld(now_ns);
  CommitIfDue();
  return wait_ns;
}

void Source::Flush() {
  Drain();
  Drain();  // Ends that came from another thread than their begins take a second round.
  SampleCounters();
  batcher_.Seal();
}

void Source::SetRank(int rank) {
  writer_.SetProcessRank(rank);
  Commit();
}

void Source::SetRole(const std::string& role) {
  role_ = role;
  Commit();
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
  extension_rows_.clear();
  extension_rows_ns_ = NowNs();
  List(state, [&](const auto& add) {
    ForEachExtension([&](Extension& extension) {
      extension.ListPending([&](const PendingRow& row) {
        add(row);
        if (!committing_ || state.cut) return;
        PackRow(row, extension_rows_.emplace_back(PackedBytes(row)).data());
      });
    });
  });
}

void Source::ListSavedExtensions(State& state) {
  if (extension_rows_.empty()) return;
  SetNote("gpu pending", Format("the GPU's open work is as it was {} ms before the end",
                                (Now() - extension_rows_ns_) / kMillisecondNs));
  List(state, [&](const auto& add) {
    for (const std::vector<char>& packed : extension_rows_) {
      const auto row = UnpackRow<PendingRow>(packed.data());
      if (!CommState::HadFinished(row)) add(row);
    }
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
  if (!dead_ns_) header["cpu"] = cpu_.Read();
  header["clock_max_ns"] = clock_max_ns ? Json(*clock_max_ns) : Json();
  Json& process = header["process"];
  process["host"] = host_;
  process["pid"] = pid_;
  process["program"] = program_;
  process["role"] = role_;
  process["ranks"] = writer_.ranks();
  process["attempt"] = attempt_;
  process["started_ns"] = started_ns_;
  process["clock_id"] = clock_id_;
  process["clock_base_ns"] = UnixOffsetNs();
  if (collectors_ > 1) process["collectors"] = collectors_;
  if (!first_collector_.empty()) process["first_collector"] = first_collector_;
  process["version"] = RANKSCOPE_VERSION_TEXT;
  const std::int64_t now_ns = Now();
  journal_.NoteAlive(now_ns);  // A recovered goodbye must not seem older than a heartbeat.
  header["time_ns"] = now_ns;
  AddEnding(header);
  return header;
}

void Source::AddEnding(Json& header) const {
  if (ending_.time_ns) header["ended_ns"] = *ending_.time_ns;
  if (ending_.exit_code) header["exit_code"] = *ending_.exit_code;
  if (!ending_.signal.empty()) header["signal"] = ending_.signal;
}

Message Source::Heartbeat(std::optional<std::int64_t> clock_max_ns) {
  Message message;
  message.type = Message::Type::kHeartbeat;
  const Outbox& outbox = batcher_.outbox();
  Json header;
  if (goodbye_.seq != 0) {
    // The process's state may be another Recorder's by now, so repeat what the goodbye said.
    header = Json::parse(goodbye_.header);
    for (const char* key : {"seq", "first_row", "rows", "died"}) header.erase(key);
    header["type"] = "heartbeat";
    AddEnding(header);
  } else {
    ListExtensions(heartbeat_state_);
    Commit();  // Recovery must arrive at no less than this heartbeat counts.
    ListOperations(heartbeat_state_);
    ListCalls(heartbeat_state_);
    ListThreads(heartbeat_state_);
    ListQuietThreads(heartbeat_state_);
    header = Header("heartbeat", heartbeat_state_, clock_max_ns);
  }
  header["oldest"] = outbox.oldest_seq();
  header["rows_before"] = outbox.confirmed_rows();
  if (goodbye_.seq != 0) {
    message.header = Dump(header);
    message.payload = goodbye_.payload;
  } else {
    heartbeat_state_.encoder.Finish(header, message);
  }
  return message;
}

void Source::Finish(std::optional<std::int64_t> clock_max_ns, const Ending& ending) {
  ending_ = ending;
  committing_ = false;  // A death from here on is recovered from before, with all still open.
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
  if (ending.died) header["died"] = true;
  goodbye_ = batcher_.Push(Message::Type::kGoodbye, header, goodbye_state_.encoder, 0);
  committing_ = journal_.kept();
  Commit();
  committing_ = false;
  CommState::DeferFreeing(false);
  CommState::ForgetClosed();
}

}  // namespace rankscope::internal
