#include "gpu/work.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <new>
#include <utility>

#include "base/clock.h"
#include "gpu/pool.h"
#include "record/publish.h"

namespace rankscope::internal::gpu {
namespace {

constexpr std::string_view kTimer = "cuda_event";
constexpr auto kMostBytes = std::numeric_limits<std::int64_t>::max();

using CallPool = Pool<Call, 65536>;
std::atomic<CallPool*> call_pool{nullptr};
std::atomic<std::int64_t> last_order{0};
std::atomic<std::int64_t> last_group{0};

Call* TakeCall() noexcept {
  CallPool* pool = call_pool.load(std::memory_order_acquire);
  if (pool == nullptr) {
    auto* made = new (std::nothrow) CallPool;
    if (call_pool.compare_exchange_strong(pool, made)) {
      pool = made;
    } else {
      delete made;
    }
  }
  return pool != nullptr ? pool->Take() : nullptr;
}

Work NewWork(Name name) noexcept {
  Work work;
  work.context = CurrentContext();
  work.enqueue_ns = NowNs();
  work.thread = ThreadId();
  work.name = name;
  work.call.order = last_order.fetch_add(1, std::memory_order_relaxed) + 1;
  work.call.origin = work.context.origin;
  return work;
}

void AddBytes(std::int64_t& total, std::int64_t bytes) noexcept {
  if (__builtin_add_overflow(total, bytes, &total)) total = kMostBytes;
}

/// The calls of a group, or the lone call.
const Call* FirstCall(const Work& work) noexcept {
  return work.num_calls > 1 ? work.call.next : &work.call;
}

template <typename Row>
void DescribeWork(const Work& work, const Place& place, OpId::TextBuffer& op, Row& row) noexcept {
  row.rank = OrNull<I32>(work.context.rank);
  row.op = work.context.op.Format(op);
  row.step = OrNull<I64>(work.context.step);
  row.device = place.device;
  row.stream = place.stream;
}

template <typename Row>
void DescribeCall(const Work& work, const Call& call, Row& row) noexcept {
  row.origin = call.origin.text();
  row.seq = call.seq;
  row.kind = ToString(call.kind);
  row.peer = call.peer;
  row.bytes = call.bytes;
  row.group = work.group;
}

template <typename Row>
void DescribeTiming(const Timing& timing, Row& row) noexcept {
  row.start_ns = timing.start_ns;
  row.duration_ns = timing.duration_ns;
  row.timer = kTimer;
  row.status = ToString(timing.status);
}

}  // namespace

Work ScopeWork(Name name, int depth) noexcept {
  Work work = NewWork(name);
  work.depth = static_cast<std::int16_t>(depth);
  return work;
}

Work CallWork(CommState& comm, std::int64_t seq, CollectiveKind kind, std::uint64_t bytes,
              std::optional<int> peer, Name dtype) noexcept {
  Work work = NewWork(dtype);
  comm.Retain();
  work.comm = &comm;
  work.call.seq = seq;
  work.call.kind = kind;
  work.call.bytes = static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, kMostBytes));
  work.call.peer = OrNull<I32>(peer);
  return work;
}

void GroupBuilder::Add(Work& call) noexcept {
  if (call.call.kind != CollectiveKind::kRecv) AddBytes(sent_, call.call.bytes);
  if (call.call.kind != CollectiveKind::kSend) AddBytes(received_, call.call.bytes);
  if (work_.comm == nullptr) {
    work_ = call;
    return;
  }

  Call& total = work_.call;
  if (++work_.num_calls == 2) {
    List(total);
    total.kind = CollectiveKind::kGroup;
    total.seq = kNull<I64>;
    total.peer = kNull<I32>;
    work_.group = last_group.fetch_add(1, std::memory_order_relaxed) + 1;
  }
  List(call.call);
  total.bytes = std::max(sent_, received_);
  if (total.origin != call.call.origin) total.origin = {};
  if (work_.name != call.name) work_.name = {};
  call.comm->Release();
}

void GroupBuilder::Retract() noexcept {
  for (Call* call = &work_.call; call != nullptr; call = call->next) {
    if (std::exchange(call->seq, kNull<I64>) != kNull<I64>) {
      work_.comm->Retract(call->kind, call->peer);
    }
  }
}

void GroupBuilder::List(const Call& call) noexcept {
  Call* copy = TakeCall();
  if (copy == nullptr) {
    overflowed_ = true;
    return;
  }
  *copy = call;
  (last_ != nullptr ? last_->next : work_.call.next) = copy;
  last_ = copy;
}

std::size_t RowBytes(const Work& work) noexcept {
  constexpr std::size_t kRowAndNames = 4096;
  constexpr std::size_t kListedCall = 256;
  return kRowAndNames + (work.rows() - 1) * kListedCall;
}

void PublishRows(const Work& work, const Place& place, const Timing& timing) noexcept {
  OpId::TextBuffer op;
  if (work.comm == nullptr) {
    SpanRow row;
    DescribeWork(work, place, op, row);
    DescribeTiming(timing, row);
    row.thread = work.thread;
    row.name = work.name.text();
    row.depth = work.depth;
    Publish(row);
    return;
  }

  CollectiveRow row;
  DescribeWork(work, place, op, row);
  DescribeTiming(timing, row);
  DescribeCall(work, work.call, row);
  work.comm->Describe(work.context, row);
  row.dtype = work.name.text();
  row.num_ops = work.num_calls;
  row.enqueue_ns = work.enqueue_ns;
  Publish(row);
  for (const Call* call = work.call.next; call != nullptr; call = call->next) {
    GroupCallRow listed;
    DescribeCall(work, *call, listed);
    listed.rank = row.rank;
    listed.comm_id = row.comm_id;
    Publish(listed);
  }
}

void ListRows(const Work& work, const Place& place, std::int16_t started, std::int64_t progress_ns,
              const std::function<void(const PendingRow&)>& add) {
  OpId::TextBuffer op;
  PendingRow row;
  DescribeWork(work, place, op, row);
  row.thread = work.thread;
  row.start_ns = work.enqueue_ns;
  row.progress_ns = progress_ns;
  row.started = started;
  if (work.comm == nullptr) {
    row.what = "scope";
    row.name = work.name.text();
    row.origin = work.call.origin.text();
    row.depth = work.depth;
    row.order = work.call.order;
    add(row);
    return;
  }

  row.what = "call";
  work.comm->Describe(work.context, row);
  for (const Call* call = FirstCall(work); call != nullptr; call = call->next) {
    DescribeCall(work, *call, row);
    row.order = call->order;
    add(row);
  }
}

void Dispose(Work& work, bool finished) noexcept {
  if (work.comm == nullptr) return;
  for (const Call* call = FirstCall(work); finished && call != nullptr; call = call->next) {
    work.comm->Finish(call->kind, call->seq);
  }
  while (Call* call = work.call.next) {
    work.call.next = call->next;
    call_pool.load(std::memory_order_relaxed)->Give(call);
  }
  work.comm->Release();
  work.comm = nullptr;
}

void DropWork(Work& work, Drop reason) noexcept {
  CountDrop(reason, work.rows());
  // Calls that cannot be watched count as over, or their communicator would look stuck. A full
  // pool is the exception: it is what a real hang leads to.
  Dispose(work, reason != Drop::kGpuPoolExhausted);
}

std::size_t GroupCallBytes() noexcept {
  const CallPool* pool = call_pool.load(std::memory_order_acquire);
  return pool != nullptr ? pool->touched_bytes() : 0;
}

}  // namespace rankscope::internal::gpu
