#include "gpu/registry.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <limits>
#include <mutex>
#include <new>
#include <utility>

#include "base/clock.h"
#include "base/notices.h"
#include "gpu/problems.h"
#include "gpu/work.h"
#include "record/extension.h"

namespace rankscope::internal::gpu {
namespace {

constexpr std::size_t kMostContexts = 64;
constexpr std::int64_t kExitWaitNs = 100 * kMillisecondNs;
constexpr std::string_view kPollingNote = "gpu_polling";
constexpr std::string_view kDriverNote = "gpu_driver";

// All of this is constant-initialised and never destroyed, so timers work during start-up and exit.
Holds holds;
std::array<Poller*, kMostContexts> pollers;
std::atomic<std::size_t> poller_count{0};  // Its release publishes an entry.
std::mutex mutex;                          // For set-up and notes. Never held in a driver call.
int releases = 0;                          // In progress. Under the mutex.

struct AllPollers {
  Poller* const* begin() const noexcept { return pollers.data(); }
  Poller* const* end() const noexcept {
    return begin() + poller_count.load(std::memory_order_acquire);
  }
};

std::int64_t Halfway(std::int64_t deadline_ns) noexcept {
  const std::int64_t now_ns = NowNs();
  return now_ns + (deadline_ns - now_ns) / 2;
}

bool QuiesceAll(std::int64_t deadline_ns) {
  bool quiet = true;
  for (Poller* poller : AllPollers{}) quiet &= poller->Quiesce(deadline_ns);
  return quiet;
}

void Halt() {
  if (!holds.halted.exchange(true)) QuiesceAll(NowNs() + kExitWaitNs);
}

class GpuExtension final : public Extension {
 public:
  void ListPending(const std::function<void(const PendingRow&)>& add) override {
    // The shipper cuts a long list, so the front of every stream goes first.
    constexpr std::size_t kFront = 16;
    Poller::Health all;
    for (Poller* poller : AllPollers{}) {
      const Poller::Health health = poller->List(0, kFront, add);
      all.stuck |= health.stuck;
      all.behind |= health.behind;
    }
    for (Poller* poller : AllPollers{}) {
      poller->List(kFront, std::numeric_limits<std::size_t>::max(), add);
    }

    SetNote(kDriverNote,
            all.stuck ? "a driver call has not returned, so pending GPU work may be over" : "");
    const std::lock_guard lock(mutex);
    SetNote(kPollingNote, holds.pauses.load() > 0 || all.behind ? "paused" : "");
  }

  void Flush(std::int64_t deadline_ns) override { FlushAll(Halfway(deadline_ns)); }

  void Stop(std::int64_t deadline_ns, bool exiting) override {
    if (exiting) Halt();
    Flush(deadline_ns);
    const std::int64_t stop_by_ns = Halfway(deadline_ns);
    for (Poller* poller : AllPollers{}) poller->Stop(stop_by_ns);
    ForgetProblems();
  }

  void AfterFork() noexcept override {
    new (&mutex) std::mutex;
    // CUDA does not work in the child of a process that has initialised it.
    if (poller_count.exchange(0) > 0) holds.halted.store(true);
  }

  std::size_t FootprintBytes() const noexcept override {
    std::size_t bytes = GroupCallBytes();
    for (Poller* poller : AllPollers{}) bytes += poller->device().FootprintBytes();
    return bytes;
  }
};

GpuExtension extension;

/// Under the mutex.
void Register() noexcept {
  static bool registered = false;
  if (!std::exchange(registered, true)) AddExtension(extension);
}

Poller* Find(CUcontext context, std::uint64_t context_id) noexcept {
  for (Poller* poller : AllPollers{}) {
    Device& device = poller->device();
    if (device.state() == Device::State::kClosed || device.context() != context) continue;
    if (device.identity().context_id == context_id) return poller;
    device.Close();  // It was reset without being released.
  }
  return nullptr;
}

Poller* Open(const Driver& driver, const Device::Identity& identity) {
  const std::lock_guard lock(mutex);
  if (Poller* poller = Find(identity.context, identity.context_id)) return poller;
  for (Poller* poller : AllPollers{}) {
    if (releases == 0 && poller->Reopen(identity)) return poller;
  }

  const std::size_t count = poller_count.load();
  if (count == kMostContexts) return nullptr;
  if (count == 0) {
    Register();
    // CUDA is initialised by now, so this runs before CUDA's own exit handlers. The Recorder's may
    // run after them.
    std::atexit(Halt);
  }
  auto* poller = new Poller(driver, holds);
  poller->Reopen(identity);
  pollers[count] = poller;
  poller_count.store(count + 1, std::memory_order_release);
  return poller;
}

void CountReleases(int change) {
  const std::lock_guard lock(mutex);
  releases += change;
}

}  // namespace

Poller* PollerOf(const Driver& driver, CUcontext context, CUresult& result) noexcept {
  std::uint64_t context_id = 0;
  result = driver.ContextId(context, context_id);
  if (result != CUDA_SUCCESS) return nullptr;
  if (Poller* poller = Find(context, context_id)) return poller;

  try {
    CUdevice device = 0;
    result = driver.ctx_get_device(&device);
    if (result != CUDA_SUCCESS) return nullptr;
    return Open(driver, {context, context_id, device, driver.Uuid(device)});
  } catch (const std::exception&) {
    return nullptr;
  }
}

bool Halted() noexcept { return holds.halted.load(std::memory_order_relaxed); }

void FlushAll(std::int64_t deadline_ns) noexcept {
  for (Poller* poller : AllPollers{}) poller->Flush(deadline_ns);
}

bool Pause(std::int64_t deadline_ns) noexcept {
  {
    const std::lock_guard lock(mutex);
    Register();
    holds.pauses.fetch_add(1);
    SetNote(kPollingNote, "paused");  // ListPending withdraws it, once the pollers have caught up.
  }
  return QuiesceAll(deadline_ns);
}

void Resume() noexcept { holds.pauses.fetch_sub(1); }

bool Release(int ordinal, std::int64_t deadline_ns) noexcept {
  if (poller_count.load() == 0 || Halted()) return true;
  CUdevice wanted = 0;
  if (FindDriver()->device_get(&wanted, ordinal) != CUDA_SUCCESS) return true;

  bool quiet = true;
  CountReleases(+1);  // No poller changes its context meanwhile.
  for (Poller* poller : AllPollers{}) {
    Device& device = poller->device();
    if (device.identity().device != wanted) continue;
    poller->Flush(Halfway(deadline_ns));
    const bool usable = device.state() == Device::State::kOpen;
    device.Close();
    const bool stopped = poller->Stop(deadline_ns);
    if (stopped && usable) poller->DestroyHandles();
    quiet &= stopped;
  }
  CountReleases(-1);
  return quiet;
}

}  // namespace rankscope::internal::gpu
