#pragma once

// What stands behind a Call and a rankscope_call. Numbers that are unknown are kNull.

#include <atomic>
#include <cstdint>

#include "rankscope/call.h"
#include "rankscope/context.h"
#include "record/comm_state.h"
#include "record/slot_pool.h"

namespace rankscope::internal {

inline constexpr std::uint32_t kMaxOpenCalls = 65536;

/// As rankscope_wait in c.h.
enum class Wait : std::uint8_t { kPosted, kBlocked, kBlockedOnAny, kPolled, kUnseen };

struct CallStart {
  CommState* comm = nullptr;  ///< One reference, which goes into the ring with the finished call.
  std::int64_t bytes = 0;
  std::int32_t peer = 0;
  std::int32_t tag = 0;
  Name dtype;
  CollectiveKind kind = CollectiveKind::kAllReduce;
  bool deferred = false;  ///< It is numbered when it ends.
  std::int64_t seq = 0;
  std::uint64_t ticks = 0;
  Context context;
};

struct HeldCall {
  std::atomic<Wait> wait{Wait::kPosted};
  std::atomic<std::int32_t> thread{0};  ///< The last to post it or wait for it.
  std::atomic<std::uint64_t> blocked_since_ticks{0};
  std::atomic<std::int64_t> polled_since_ns{0};
  std::atomic<std::int64_t> polled_until_ns{
      0};  ///< Without another poll, the loop is over by then.

  // The waits that are over.
  std::uint64_t blocked_ticks = 0;
  std::int64_t polled_ns = 0;

  std::int64_t first_poll_mark = 0;
  bool timed = false;
};

using CallSlot = PooledSlot<CallStart, HeldCall, kMaxOpenCalls, Boxed::kCall>;

/// The body of Record::kFinishedCall, whose slot has the end's ticks and the status.
struct FinishedCallBody {
  CallStart start;
  std::int64_t end_ns;  ///< Takes the place of the ticks.
  std::uint64_t blocked_ticks;
  std::int64_t blocked_ns;  ///< Adds to those. Null if waits are not seen.
};

struct CallEnd {
  Status status = Status::kOk;
  std::int32_t peer = kNull<I32>;
  std::int32_t tag = kNull<I32>;
  Name dtype;
  std::int64_t bytes = kNull<I64>;
  std::int64_t end_ns = kNull<I64>;
  std::int64_t blocked_ns = kNull<I64>;
};

/// `peer` and `tag` may be Call::kAny. Null when too many are open, which is counted.
CallSlot* PostCall(CommState& comm, CollectiveKind kind, Wait wait, std::int32_t peer,
                   std::int32_t tag, std::int64_t bytes, Name dtype) noexcept;

/// Null entries are passed over.
void SetWait(CallSlot* const* calls, std::size_t count, Wait wait) noexcept;

/// Both free the slot.
void EndCall(CallSlot& slot, const CallEnd& end) noexcept;
void DiscardCall(CallSlot& slot) noexcept;

}  // namespace rankscope::internal
