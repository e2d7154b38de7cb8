#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "rankscope/config.h"
#include "rankscope/sink.h"
#include "rankscope/snapshot.h"
#include "ship/doorbell.h"
#include "ship/pacer.h"
#include "ship/source.h"

namespace rankscope::internal {

/// The thread that drains the rings and feeds the sink.
///
/// Its mutex is never held across a call to the sink. So when a sink blocks for ever, the thread
/// that stops the recorder can still drain the rings, settle the account, write the spool and
/// leave.
class Shipper : public std::enable_shared_from_this<Shipper> {
 public:
  /// Opens the sink and starts shipping. Throws if the sink refuses or no thread can be started.
  static std::shared_ptr<Shipper> Start(const Config& config, std::shared_ptr<MetricsSink> sink);

  /// The one that ships now, if any.
  static std::shared_ptr<Shipper> Running();

  /// Delivers or spools, on this thread, what a dead process has left.
  static void DeliverRemains(const Config& config, std::shared_ptr<MetricsSink> sink,
                             JournalHead& dead, const Ending& ending);

  /// `how` is for the Source.
  template <typename... How>
  Shipper(const Config& config, std::shared_ptr<MetricsSink> sink, How&&... how)
      : sink_(std::move(sink)),
        spool_(config.spool),
        exit_timeout_(config.exit_timeout),
        source_(config, std::forward<How>(how)...),
        source_id_(source_.batcher().source()) {}

  const std::string& source() const noexcept { return source_id_; }

  /// With `unless_absent` it does not wait for a collector that has never been there.
  bool Flush(std::chrono::milliseconds timeout, bool unless_absent = false);

  void SetRank(int rank);
  void SetRole(const std::string& role);

  /// The totals as of now. It also fills in the buffer's part of `footprint`.
  RowTotals Measure(Footprint& footprint);

  /// Call once, with recording switched off. Inside `exit`, `ending` has a time. If it
  /// throws, a thread may still be at work on the rings, and no other Shipper may start.
  RowTotals Stop(const Ending& ending);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  void Run();
  /// Returns how long to sleep.
  std::int64_t Step(Lock& lock);
  void Sleep(Lock& lock, std::int64_t pause_ns);
  /// True if it stopped to let the rings be drained, with more to write.
  bool Deliver(Lock& lock);
  void PollSink(Lock& lock);
  bool Write(Lock& lock, const Message& message);
  template <typename Call>
  bool CallSink(Lock& lock, Call call);
  void WarnOfSink(std::string_view lead, std::string_view cause) noexcept;
  RowTotals Settle(const Ending& ending);
  void Spool(const RowTotals& totals);

  Outbox& outbox() noexcept { return source_.batcher().outbox(); }

  const std::shared_ptr<MetricsSink> sink_;
  const std::string spool_;
  const std::chrono::milliseconds exit_timeout_;
  std::thread thread_;

  std::mutex mutex_;
  Doorbell doorbell_;                // Wakes the shipper.
  std::condition_variable changed_;  // Wakes those who wait on it.
  Source source_;
  const std::string source_id_;
  SinkState sink_state_;
  std::optional<Message> heartbeat_;     // Made, and not yet taken by the sink.
  std::uint64_t heartbeats_wanted_ = 1;  // Counts requests; one heartbeat answers all before it.
  std::uint64_t heartbeat_answers_ = 0;
  std::uint64_t heartbeats_done_ = 0;
  std::int64_t next_second_ns_ = 0;
  std::int64_t sink_rests_until_ns_ = 0;
  Pacer pacer_{NowNs()};
  int news_this_second_ = 0;
  bool had_news_ = false;
  int sink_warnings_ = 0;  // The shipper thread's alone, like the next.
  std::string last_sink_warning_;
  int flushers_ = 0;
  std::optional<Clock::time_point> close_by_;  // Set once the goodbye is in the outbox.
  bool abandoned_ = false;                     // Stop has moved on: change nothing more.
  bool done_ = false;
};

}  // namespace rankscope::internal
