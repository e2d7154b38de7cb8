#include "ship/batcher.h"

#include <algorithm>

#include "base/clock.h"
#include "base/json.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{240} << 10;  // With its header, one default window.
constexpr std::int64_t kBatchAgeNs = 250 * kMillisecondNs;

}  // namespace

Batcher::Batcher(std::string source, std::size_t buffer_bytes, Outbox outbox)
    : source_(std::move(source)),
      buffer_bytes_(buffer_bytes),
      batch_bytes_(std::min(kBatchBytes, buffer_bytes / 8)),
      outbox_(std::move(outbox)) {}

bool Batcher::OpenBatch() {
  Seal();
  // Room for the open batch, and for its copy while it is sealed.
  if (outbox_.bytes() + 2 * batch_bytes_ > buffer_bytes_) {
    CountDrop(Drop::kBufferFull);
    return false;
  }
  open_limit_ = batch_bytes_;
  opened_ns_ = NowNs();
  return true;
}

void Batcher::Seal() {
  open_limit_ = 0;
  if (encoder_.rows() == 0) return;
  Json header = {{"type", "batch"}, {"source", source_}, {"dropped", Totals().dropped_by_reason}};
  Push(Message::Type::kBatch, header, encoder_, encoder_.rows());
}

std::int64_t Batcher::SealIfOld(std::int64_t now_ns) {
  if (open_limit_ != 0 && now_ns - opened_ns_ >= kBatchAgeNs) Seal();
  return open_limit_ == 0 ? kBatchAgeNs : opened_ns_ + kBatchAgeNs - now_ns;
}

const Message& Batcher::Push(Message::Type type, Json& header, Encoder& encoder,
                             std::uint64_t rows) {
  sealed_.type = type;
  header["seq"] = sealed_.seq = outbox_.next_seq();
  header["rows"] = sealed_.rows = rows;
  header["first_row"] = outbox_.numbered_rows();
  sealed_.payload.clear();
  sealed_.payload.reserve(encoder.PayloadBytes());
  encoder.Finish(header, sealed_);
  if (!outbox_.Push(sealed_)) own_drops_[static_cast<std::size_t>(Drop::kBufferFull)] += rows;
  return sealed_;
}

DropCounts Batcher::Drops() const noexcept {
  if (frozen_) return own_drops_;
  DropCounts drops = CountedDrops();
  for (std::size_t i = 0; i < drops.size(); ++i) drops[i] += own_drops_[i] - drops_before_[i];
  return drops;
}

void Batcher::FreezeDrops() noexcept {
  own_drops_ = Drops();
  frozen_ = true;
}

RowTotals Batcher::Totals() const {
  RowTotals totals;
  const DropCounts drops = Drops();
  for (std::size_t i = 0; i < drops.size(); ++i) {
    if (drops[i] != 0) totals.dropped_by_reason.emplace(kDropNames[i], drops[i]);
    totals.dropped += drops[i];
  }
  totals.delivered = outbox_.confirmed_rows();
  totals.unconfirmed = outbox_.numbered_rows() - totals.delivered + encoder_.rows();
  totals.recorded = totals.delivered + totals.unconfirmed + totals.dropped;
  return totals;
}

}  // namespace rankscope::internal
