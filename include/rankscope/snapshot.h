#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "rankscope/export.h"

namespace rankscope {

/// A value, or the reason why there is none.
template <typename T>
struct Reading {
  std::optional<T> value;
  std::string reason;

  bool available() const noexcept { return value.has_value(); }
};

struct WaitTotals {
  std::uint64_t calls = 0;
  std::uint64_t total_ns = 0;
  std::uint64_t max_ns = 0;
  std::uint64_t errors = 0;
};

/// Where a recorder's rows are: recorded = delivered + unconfirmed + dropped.
struct RowTotals {
  std::uint64_t recorded = 0;
  std::uint64_t delivered = 0;    ///< Taken by the sink, and acknowledged if it acknowledges.
  std::uint64_t unconfirmed = 0;  ///< Still held; after Stop, in the spool if there is one.
  std::uint64_t dropped = 0;
  std::map<std::string, std::uint64_t> dropped_by_reason;
};

/// The library's memory in bytes. The rings' pool counts in full, though its pages are touched only
/// as needed.
struct RANKSCOPE_API Footprint {
  std::size_t rings = 0;
  std::size_t ring_bytes = 0;
  std::size_t buffer_bytes = 0;
  std::size_t buffer_limit_bytes = 0;
  std::size_t other_bytes = 0;  ///< Names, counters, operations, calls and GPU timers.

  std::size_t total_bytes() const noexcept { return ring_bytes + buffer_bytes + other_bytes; }

  /// One line, for a log.
  std::string ToString() const;
};

struct RANKSCOPE_API Snapshot {
  std::map<std::string, std::uint64_t> counters;
  std::map<std::string, std::optional<double>> gauges;
  std::map<std::string, WaitTotals> waits;
  Reading<RowTotals> rows;  ///< Unavailable without a running Recorder.
  Footprint footprint;

  Reading<std::uint64_t> counter(const std::string& name) const;
  Reading<double> gauge(const std::string& name) const;
  Reading<WaitTotals> wait(const std::string& name) const;
};

/// Reads this process's counters, waits, losses and footprint. Any thread; makes no GPU call.
RANKSCOPE_API Snapshot TakeSnapshot();

}  // namespace rankscope
