#include "rankscope/counters.h"

#include <pthread.h>

#include <exception>

#include "base/clock.h"
#include "base/thread.h"
#include "record/cells.h"
#include "record/publish.h"
#include "record/ring_pool.h"

namespace rankscope {
namespace internal {

CellTable<CounterCell, Boxed::kCounter> counter_cells;
CellTable<GaugeCell, Boxed::kGauge> gauge_cells;
CellTable<WaitCell, Boxed::kWait> wait_cells;

std::uint64_t CounterCell::Read() const noexcept {
  std::uint64_t sum = 0;
  for (const Shard& shard : shards) sum += shard.value.load(std::memory_order_relaxed);
  return sum;
}

std::optional<double> GaugeCell::Read() const noexcept {
  if (!set.load(std::memory_order_acquire)) return std::nullopt;
  return value.load(std::memory_order_relaxed);
}

WaitTotals WaitCell::Read() const noexcept {
  return {calls.load(), total_ns.load(), max_ns.load(), errors.load()};
}

void ResetCounts() noexcept {
  counter_cells.ForEach([](Name, CounterCell& cell) { new (&cell) CounterCell; });
  wait_cells.ForEach([](Name, WaitCell& cell) { new (&cell) WaitCell; });
}

}  // namespace internal

namespace {

using internal::CounterCell;

std::array<std::atomic<bool>, CounterCell::kOwnShards> shard_taken;
std::atomic<std::uint32_t> sharing_threads{0};
pthread_once_t shard_key_once = PTHREAD_ONCE_INIT;
pthread_key_t shard_key;
bool have_shard_key = false;

/// Shards are numbered from 1 here, since a new thread's state is 0.
std::uint32_t SharedShard() noexcept {
  return 1 + CounterCell::kOwnShards + sharing_threads++ % CounterCell::kSharedShards;
}

void GiveShardBack(void* taken) {
  internal::thread_state.counter_shard = SharedShard();
  static_cast<std::atomic<bool>*>(taken)->store(false);
}

[[gnu::noinline]] std::uint32_t ChooseShard() noexcept {
  pthread_once(&shard_key_once,
               [] { have_shard_key = pthread_key_create(&shard_key, GiveShardBack) == 0; });
  for (std::uint32_t index = 0; have_shard_key && index < shard_taken.size(); ++index) {
    if (shard_taken[index].exchange(true)) continue;
    pthread_setspecific(shard_key, &shard_taken[index]);
    return 1 + index;
  }
  return SharedShard();
}

}  // namespace

Counter::Counter(Name name) noexcept : cell_(internal::counter_cells.Get(name)) {
  internal::KeepThisCodeLoaded();
}

void Counter::Add(std::uint64_t amount) const noexcept {
  std::uint32_t& shard = internal::thread_state.counter_shard;
  if (__builtin_expect(shard == 0, false)) shard = ChooseShard();
  std::atomic<std::uint64_t>& value = cell_->shards[shard - 1].value;
  if (shard <= CounterCell::kOwnShards) {
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  } else {
    value.fetch_add(amount, std::memory_order_relaxed);
  }
}

Gauge::Gauge(Name name) noexcept : cell_(internal::gauge_cells.Get(name)) {}

void Gauge::Set(double value) const noexcept {
  cell_->Set(value);
  if (cell_->boxed != nullptr) cell_->boxed->Set(value);
}

WaitCounter::WaitCounter(Name name) noexcept : name_(name), cell_(internal::wait_cells.Get(name)) {}

WaitCounter::Wait::Wait(const WaitCounter& counter) noexcept
    : cell_(counter.cell_), start_ns_(internal::NowNs()), exceptions_(std::uncaught_exceptions()) {
  if (detail::Recording()) ticket_ = internal::BeginMark(internal::Mark::kWait, counter.name_);
}

WaitCounter::Wait::~Wait() {
  const auto waited = static_cast<std::uint64_t>(internal::NowNs() - start_ns_);
  if (ticket_.owner != nullptr) detail::EndScope(ticket_, Status::kOk);
  cell_->total_ns += waited;
  std::uint64_t longest = cell_->max_ns.load();
  while (waited > longest && !cell_->max_ns.compare_exchange_weak(longest, waited)) {
  }
  if (failed_ || std::uncaught_exceptions() > exceptions_) ++cell_->errors;
  ++cell_->calls;  // Last, and read first: totals never lag behind the calls that they are read
                   // with.
}

}  // namespace rankscope
