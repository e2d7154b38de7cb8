#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "rankscope/snapshot.h"
#include "record/drops.h"
#include "ship/outbox.h"
#include "wire/encoder.h"

namespace rankscope::internal {

/// Gathers rows into numbered batches, within the buffer's cap, and keeps the account of them.
class Batcher {
 public:
  Batcher(std::string source, std::size_t buffer_bytes, Outbox outbox);

  /// Call before each row, and add the row to encoder() only if it returns true. Otherwise the
  /// buffer is full, and the row has been counted as dropped.
  bool Admit() { return encoder_.bytes() < open_limit_ || OpenBatch(); }

  void CountDrop(Drop reason) noexcept { ++own_drops_[static_cast<std::size_t>(reason)]; }

  /// Numbers the open batch and puts it in the outbox, if it has a row.
  void Seal();

  /// Returns how long the open batch, if there still is one, may go on waiting.
  std::int64_t SealIfOld(std::int64_t now_ns);

  bool NearlyFull() const noexcept { return encoder_.bytes() >= batch_bytes_ / 4 * 3; }

  /// Numbers a message of `type` that `encoder` holds. The buffer's cap does not apply.
  const Message& Push(Message::Type type, nlohmann::json& header, Encoder& encoder,
                      std::uint64_t rows);

  /// Stops following the process's drop counts, which from now on belong to the next Recorder.
  void FreezeDrops() noexcept;

  RowTotals Totals() const;

  /// Only while no batch is open.
  void Transfer(Archive& archive, const char* dead_log) {
    archive(source_, drops_before_, own_drops_, frozen_);
    outbox_.Transfer(archive, dead_log);
  }

  const std::string& source() const noexcept { return source_; }
  std::size_t buffer_limit_bytes() const noexcept { return buffer_bytes_; }
  Encoder& encoder() noexcept { return encoder_; }
  Outbox& outbox() noexcept { return outbox_; }
  const Outbox& outbox() const noexcept { return outbox_; }

 private:
  bool OpenBatch();
  DropCounts Drops() const noexcept;

  std::string source_;
  std::size_t buffer_bytes_;
  std::size_t batch_bytes_;
  std::size_t open_limit_ = 0;  // Zero while no batch is open.
  std::int64_t opened_ns_ = 0;
  DropCounts drops_before_ = CountedDrops();
  DropCounts own_drops_{};
  bool frozen_ = false;
  Encoder encoder_;
  Message sealed_;  // Kept for its memory.
  Outbox outbox_;
};

}  // namespace rankscope::internal
