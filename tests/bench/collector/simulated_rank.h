#pragma once

#include <unistd.h>

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/collectors.h"
#include "base/format.h"
#include "base/json.h"
#include "base/mapping.h"
#include "base/random.h"
#include "ship/batcher.h"
#include "sink/publisher.h"

namespace load {

using rankscope::internal::kMillisecondNs;
using rankscope::internal::kSecondNs;
using rankscope::internal::NowNs;

/// The `index`th span of a rank, varied as a real program's are.
inline rankscope::internal::SpanRow MakeSpan(int rank, std::int64_t index, std::int64_t time_ns) {
  static constexpr std::array<std::string_view, 8> kNames = {
      "forward", "attention", "mlp", "layer_norm", "backward", "optimizer", "copy_in", "copy_out"};
  const std::uint64_t noise = static_cast<std::uint64_t>(index) * 0x9e3779b97f4a7c15U >> 32U;
  rankscope::internal::SpanRow row;
  row.rank = rank;
  row.step = index / 100;
  row.thread = 40'000 + 2 * rank + static_cast<int>(noise % 2);
  row.name = kNames.at(noise / 2 % kNames.size());
  row.depth = static_cast<std::int16_t>(noise / 16 % 3);
  row.start_ns = time_ns;
  row.duration_ns = static_cast<std::int64_t>(200 + noise / 64 % 90'000);
  row.timer = "host";
  row.status = "ok";
  return row;
}

/// One source with made-up rows, on the library's own encoder, outbox and socket.
class SimulatedRank {
 public:
  SimulatedRank(zmq::context_t& context, const std::vector<std::string>& endpoints, int rank,
                int size)
      : host_(rankscope::internal::Format("simulated-{}", rank / 8)),
        endpoints_(endpoints),
        chosen_(rankscope::internal::CollectorOfHost(host_, endpoints.size())),
        batcher_(rankscope::internal::Format("{:016x}", rankscope::internal::RandomBits()),
                 kBufferBytes, rankscope::internal::Outbox(log_.data(), log_.size())),
        publisher_(context, batcher_.source(),
                   {rankscope::internal::Endpoint::Parse(endpoints[chosen_]),
                    rankscope::internal::ResolveHost},
                   ""),
        rank_(rank),
        size_(size) {}

  template <typename Row>
  void Add(const Row& row) {
    if (batcher_.Admit()) batcher_.encoder().Add(row);
  }

  /// An all-reduce of all the ranks, which ends at the same time on each.
  void AddCollective(std::int64_t start_ns, std::int64_t end_ns) {
    rankscope::internal::CollectiveRow row;
    Place(row);
    row.seq = ++collectives_;
    row.kind = "all_reduce";
    row.dtype = "float16";
    row.num_ops = 1;
    row.bytes = 1 << 24;
    row.enqueue_ns = row.start_ns = start_ns;
    row.duration_ns = end_ns - start_ns;
    row.timer = "host";
    row.status = "ok";
    Add(row);
  }

  void Seal(std::int64_t oldest_row_ns) {
    batcher_.Seal();
    sealed_.emplace_back(batcher_.outbox().next_seq() - 1, oldest_row_ns);
  }

  void SayGoodbye() {
    batcher_.Seal();
    rankscope::internal::Encoder state;
    rankscope::internal::Json header = Describe("goodbye", state);
    batcher_.Push(rankscope::Message::Type::kGoodbye, header, state, 0);
  }

  /// Sends what the window allows. For each sealed batch that is now acknowledged, adds the age
  /// of its oldest row to `ages_ns`.
  void Deliver(std::vector<std::int64_t>& ages_ns) {
    rankscope::internal::Outbox& outbox = batcher_.outbox();
    const std::uint64_t connection = sink_.connection;
    sink_ = publisher_.Poll();
    const std::int64_t now_ns = NowNs();
    outbox.Confirm(sink_.acknowledged.value_or(0));
    for (; !sealed_.empty() && sealed_.front().first < outbox.oldest_seq(); sealed_.pop_front()) {
      ages_ns.push_back(now_ns - sealed_.front().second);
    }
    if (sink_.connection != connection) {
      outbox.Rewind();
      heartbeat_due_ns_ = 0;
    }
    if (!sink_.connected) return;
    if (now_ns >= heartbeat_due_ns_) {
      if (!publisher_.Write(Heartbeat())) return;
      heartbeat_due_ns_ = now_ns + kSecondNs;
    }
    while (const auto next = outbox.Next(sink_.window_bytes)) {
      if (!publisher_.Write(*next)) return;
      outbox.MarkWritten();
    }
  }

  int rank() const { return rank_; }
  bool connected() const { return heartbeat_due_ns_ != 0; }
  bool delivered() const { return batcher_.outbox().empty(); }
  bool has_room() const { return batcher_.outbox().bytes() < kBufferBytes * 3 / 4; }
  rankscope::RowTotals Totals() const { return batcher_.Totals(); }

 private:
  static constexpr std::size_t kBufferBytes = std::size_t{16} << 20;

  template <typename Row>
  void Place(Row& row) const {
    row.rank = row.comm_rank = rank_;
    row.comm = "world";
    row.comm_id = "1";
    row.comm_size = size_;
  }

  rankscope::internal::Json Describe(const char* type, rankscope::internal::Encoder& state) const {
    rankscope::internal::CommunicatorRow communicator;
    Place(communicator);
    communicator.enqueued_seq = communicator.finished_seq = collectives_;
    communicator.state = "open";
    state.Add(communicator);
    rankscope::internal::PendingRow open;
    open.rank = rank_;
    open.what = "scope";
    open.name = "train";
    open.start_ns = started_ns_;
    open.progress_ns = NowNs();
    state.Add(open);

    const rankscope::RowTotals totals = Totals();
    rankscope::internal::Json header;
    header["type"] = type;
    header["source"] = batcher_.source();
    header["time_ns"] = header["progress_ns"] = NowNs();
    header["recorded"] = totals.recorded;
    header["dropped"] = totals.dropped_by_reason;
    if (sink_.clock_max_ns) header["clock_max_ns"] = *sink_.clock_max_ns;
    rankscope::internal::Json& process = header["process"];
    process["host"] = host_;
    if (endpoints_.size() > 1) process["collectors"] = endpoints_.size();
    if (chosen_ != 0) process["first_collector"] = endpoints_.front();
    process["pid"] = getpid();
    process["program"] = "collector_load";
    process["role"] = "worker";
    process["ranks"].push_back(rank_);
    process["attempt"] = 0;
    process["started_ns"] = started_ns_;
    return header;
  }

  rankscope::Message Heartbeat() const {
    rankscope::internal::Encoder state;
    rankscope::internal::Json header = Describe("heartbeat", state);
    header["oldest"] = batcher_.outbox().oldest_seq();
    header["rows_before"] = batcher_.outbox().confirmed_rows();
    rankscope::Message message;
    state.Finish(header, message);
    return message;
  }

  std::string host_;
  std::vector<std::string> endpoints_;
  std::size_t chosen_;
  rankscope::internal::Mapping log_{-1, 2 * kBufferBytes};
  rankscope::internal::Batcher batcher_;
  rankscope::internal::Publisher publisher_;
  rankscope::SinkState sink_;
  int rank_;
  int size_;
  std::int64_t started_ns_ = NowNs();
  std::int64_t heartbeat_due_ns_ = 0;
  std::int64_t collectives_ = 0;
  std::deque<std::pair<std::uint64_t, std::int64_t>> sealed_;  // A batch, and its oldest row.
};

}  // namespace load
