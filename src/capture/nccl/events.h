#pragma once

// What NCCL's threads tell the plugin's thread. They only append to one queue, so it sees every
// event after its causes, and all the bookkeeping is plain code on one thread.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "rankscope/c.h"

namespace rankscope::nccl_plugin {

inline constexpr std::int64_t kMillisecondNs = 1'000'000;
inline constexpr std::int64_t kSecondNs = 1'000'000'000;

/// An event's place in the queue, from 1. It is never used again, so a stale one finds nothing.
using Ticket = std::uint64_t;

/// The most communicators at one time. Each has a seat, whose number is used again.
inline constexpr std::uint32_t kSeats = 4096;

/// One of NCCL's words, cut if need be. It ends in a NUL.
using Word = std::array<char, 16>;

/// A program has called NCCL. Version 4 does not tell.
struct Issued {
  std::int64_t time_ns;
  std::uint64_t count;
  std::int64_t stream;
  std::int32_t peer;
  std::int32_t thread;
  Word datatype;
  Ticket group;  ///< The first call of its open group, or 0 for that call itself.
  std::int64_t step;
  std::int32_t rank;
  rankscope_name origin;
  char op[sizeof(rankscope_context::op)];
};

/// NCCL hands a call to the GPU: once, or at each replay of a graph.
struct Launched {
  Ticket issued;         ///< 0 if unknown.
  std::int64_t time_ns;  ///< 0 where that of `issued` holds.
  std::uint64_t count;
  std::int64_t seq;
  std::int64_t step;
  std::int32_t peer;
  std::int32_t channels;  ///< Negative if unknown.
  Word datatype;
  Word algorithm;
  Word protocol;
};

/// Something has happened to a launched call.
struct Stamp {
  Ticket call;
  std::uint64_t gpu_ns;
  std::int64_t time_ns;  ///< 0 if the clock was not read.
};

/// A piece of a send goes onto the network, or has left it.
struct Step {
  std::int64_t time_ns;
  std::uint64_t bytes;
  std::int32_t peer;
  std::uint32_t lane;  ///< Its channel and number, which no other step on its way shares.
};
inline constexpr std::uint32_t kLanes = 1024;

enum class What : std::uint8_t {
  kIssued,
  kLaunched,
  kChannelBegan,
  kChannelEnded,
  kNetworkBegan,
  kNetworkEnded,
  kStepPosted,
  kStepDone,
  kGroupEnding,    ///< `number` is the thread.
  kGroupReturned,  ///< Likewise, if some of its calls are not launched yet.
  kNamed,          ///< `number` is from rankscope_nccl_describe.
  kAborting,       ///< Likewise.
};

struct alignas(64) Event {
  std::atomic<Ticket> ticket;  ///< Set last.
  What what;
  std::uint8_t kind;  ///< A rankscope_kind.
  bool captured;      ///< Into a graph.
  bool grouped;       ///< Issued in an open group, or launched in one kernel with the call before.
  bool recorded;      ///< Whether recording was switched on.
  std::uint16_t seat;
  union {
    Issued issued;
    Launched launched;
    Stamp stamp;
    Step step;
    std::uint32_t number;
  };
};
static_assert(sizeof(Event) == 128);

/// Any thread writes, and one reads. It must begin as zeros.
class EventQueue {
 public:
  /// Appends what `fill` writes. Never waits: when the queue is full it counts a loss and gives 0.
  template <typename Fill>
  [[gnu::always_inline]] Ticket Push(What what, std::uint32_t seat, Fill fill) noexcept {
    Ticket last = written_.load(std::memory_order_relaxed);
    do {
      // Pairs with the release in Drain, after which the place may be written again.
      if (last >= read_.load(std::memory_order_acquire) + kEvents) {
        lost_.fetch_add(1, std::memory_order_release);
        return 0;
      }
    } while (!written_.compare_exchange_weak(last, last + 1, std::memory_order_relaxed));
    // The next claim waits for this one's stores, so their lines must be in the cache by then.
    const auto* ahead = reinterpret_cast<const char*>(&events_[(last + kAhead) % kEvents]);
    __builtin_prefetch(ahead, 1);
    __builtin_prefetch(ahead + 64, 1);
    Event& event = events_[last % kEvents];
    event.what = what;
    event.seat = static_cast<std::uint16_t>(seat);
    fill(event);
    event.ticket.store(last + 1, std::memory_order_release);
    return last + 1;
  }

  /// Calls `visit(ticket, event)` for the events up to `last`, or to one that is being written.
  template <typename Visitor>
  void Drain(Ticket last, Visitor visit) {
    constexpr Ticket kHandBackEvery = 256;
    Ticket done = read();
    for (; done < last; ++done) {
      const Event& event = events_[done % kEvents];
      if (event.ticket.load(std::memory_order_acquire) != done + 1) break;
      visit(done + 1, event);
      if (done % kHandBackEvery == 0) read_.store(done + 1, std::memory_order_release);
    }
    read_.store(done, std::memory_order_release);
  }

  Ticket written() const noexcept { return written_.load(std::memory_order_relaxed); }
  Ticket read() const noexcept { return read_.load(std::memory_order_relaxed); }
  std::uint64_t lost() const noexcept { return lost_.load(std::memory_order_acquire); }

  /// A tenth of a second of the smallest calls, back to back.
  static constexpr Ticket kEvents = 65536;

 private:
  static constexpr Ticket kAhead = 12;

  alignas(64) std::atomic<Ticket> written_;
  alignas(64) std::atomic<Ticket> read_;
  std::atomic<std::uint64_t> lost_;
  std::array<Event, kEvents> events_;
};

}  // namespace rankscope::nccl_plugin
