#pragma once

#include <cstdint>

#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/scope.h"

// Counters, gauges and waits count with or without a Recorder. Each is a cheap, copyable handle
// that any thread may use; handles of one kind with the same name share one value.

namespace rankscope {

namespace internal {
struct CounterCell;
struct GaugeCell;
struct WaitCell;
}  // namespace internal

/// A total that only grows.
class RANKSCOPE_API Counter {
 public:
  explicit Counter(Name name) noexcept;
  void Add(std::uint64_t amount = 1) const noexcept;

 private:
  internal::CounterCell* cell_;
};

/// The latest value of something. It is unavailable until it is first set.
class RANKSCOPE_API Gauge {
 public:
  explicit Gauge(Name name) noexcept;
  void Set(double value) const noexcept;

 private:
  internal::GaugeCell* cell_;
};

/// Counts the waits for one resource: calls, total and longest time, and errors.
class RANKSCOPE_API WaitCounter {
 public:
  /// One wait, which ends with its scope. Heartbeats show it while it lasts.
  class RANKSCOPE_API Wait : detail::StackOnly {
   public:
    /// Counts an error if Fail was called or an exception is leaving the scope.
    ~Wait();
    void Fail() noexcept { failed_ = true; }

   private:
    friend class WaitCounter;
    explicit Wait(const WaitCounter& counter) noexcept;

    internal::WaitCell* cell_;
    detail::Ticket ticket_;
    std::int64_t start_ns_;
    int exceptions_;
    bool failed_ = false;
  };

  explicit WaitCounter(Name name) noexcept;
  [[nodiscard]] Wait Measure() const noexcept { return Wait(*this); }

 private:
  Name name_;
  internal::WaitCell* cell_;
};

}  // namespace rankscope
