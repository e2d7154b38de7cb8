// libnccl-profiler-rankscope.so: its settings, its start, and what it exports.

#include <dlfcn.h>
#include <pthread.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "capture/nccl/callbacks.h"
#include "rankscope/detail/nccl_plugin.h"

namespace rankscope::nccl_plugin {
namespace {

std::atomic<bool> attached{false};
std::atomic<bool> declined{false};  ///< Some communicator is not recorded.

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void Refuse(const char* variable, const char* advice) {
  std::fprintf(stderr, "rankscope: %s %s\n", variable, advice);
}

Settings ReadSettings() {
  Settings settings;
  const std::string_view mode = Variable("RANKSCOPE_NCCL");
  settings.light = mode == "light";
  if (!settings.light && !mode.empty() && mode != "full") {
    Refuse("RANKSCOPE_NCCL", "must be `full` or `light`; it is taken as `full`");
  }
  const std::string_view links = Variable("RANKSCOPE_NCCL_LINKS");
  const char* end = links.data() + links.size();
  const auto [stop, error] = std::from_chars(links.data(), end, settings.links_one_in);
  if (!links.empty() && (error != std::errc() || stop != end || settings.links_one_in < 0)) {
    Refuse("RANKSCOPE_NCCL_LINKS",
           "must be a whole number N, to time one call in N; links are off");
    settings.links_one_in = 0;
  }
  // RCCL loads the same plugins, but its kernels count ticks of a length that it does not tell.
  if (void* rccl = dlopen("librccl.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(rccl);
    settings.light = true;
  }
  dlerror();
  return settings;
}

void AfterFork() {
  current_tracker = nullptr;
  attached = declined = false;
  ForgetThread();
}

/// Null when there is no memory.
Tracker* OwnTracker() {
  static std::mutex starting;
  static const int registered = pthread_atfork(nullptr, nullptr, AfterFork);
  static_cast<void>(registered);
  const std::lock_guard lock(starting);
  if (current_tracker == nullptr) current_tracker = Tracker::Create(ReadSettings());
  return current_tracker;
}

constexpr rankscope_watcher kWatcher = {
    sizeof(rankscope_watcher),
    [](rankscope_listing* listing) { current_tracker.load()->List(listing); },
    [](std::int64_t deadline_ns) { current_tracker.load()->Flush(deadline_ns); },
    [] { current_tracker.load()->Stop(); },
};

/// NCCL adds the events above those that are asked for.
int MaskFor(const Settings& settings) {
  std::uint64_t mask = profiler::kColl | profiler::kP2p |
                       (settings.light ? profiler::kProxyOp : profiler::kKernelCh);
  if (settings.links_one_in != 0) mask |= profiler::kProxyOp | profiler::kProxyStep;
  return static_cast<int>(mask);
}

int InitV5(void** context, std::uint64_t id, int* mask, const char* name, int /*nodes*/, int size,
           int rank, profiler::Logger /*logger*/) noexcept try {
  constexpr int kMostRanks = 1 << 22;
  if (context == nullptr || mask == nullptr) return kSuccess;
  *context = nullptr;
  Tracker* tracker = OwnTracker();
  if (tracker == nullptr || rank < 0 || rank >= size || size > kMostRanks) return kSuccess;
  if (rankscope_watcher_set(&kWatcher) == 0) return kSuccess;  // Another copy of us has it.
  const std::optional<std::uint32_t> seat = tracker->Join(name, id, rank, size);
  if (!seat) declined = true;
  if (seat && declined) {
    rankscope_note("unseen NCCL communicators", "some were made before recording began");
  }
  if (seat) {
    *context = ContextOf(*tracker, *seat);
    attached = true;
    if (tracker->settings.light) {
      rankscope_note("NCCL kernels", "not timed in the light mode: only enqueues are seen");
    }
  }
  // The mask is the whole process's, and other threads are reading it.
  __atomic_store_n(mask, attached ? MaskFor(tracker->settings) : 0, __ATOMIC_RELAXED);
  return kSuccess;
} catch (const std::exception& error) {
  rankscope_note("unseen NCCL calls", error.what());
  return kSuccess;
}

int InitV4(void** context, int* mask, const char* name, std::uint64_t id, int nodes, int size,
           int rank, profiler::Logger logger) noexcept {
  return InitV5(context, id, mask, name, nodes, size, rank, logger);
}

}  // namespace
}  // namespace rankscope::nccl_plugin

using namespace rankscope::nccl_plugin;

extern "C" {

RANKSCOPE_API extern const profiler::Profiler<profiler::InitV4> ncclProfiler_v4 = {
    "rankscope", InitV4, StartEvent<4>, StopEvent, RecordEventState, Finalize};
RANKSCOPE_API extern const profiler::Profiler<profiler::InitV5> ncclProfiler_v5 = {
    "rankscope", InitV5, StartEvent<5>, StopEvent, RecordEventState, Finalize};

uint32_t rankscope_nccl_describe(const char* label, int32_t rank, int32_t size,
                                 const int32_t* members, const char* device) try {
  Tracker* tracker = OwnTracker();
  if (tracker == nullptr || rank < 0 || rank >= size) return 0;
  return tracker->Describe({label != nullptr ? label : "",
                            rank,
                            size,
                            {members, members + (members != nullptr ? size : 0)},
                            device != nullptr ? device : ""});
} catch (const std::exception&) {
  return 0;
}

void rankscope_nccl_announce(uint32_t names) { Announce(names); }

void rankscope_nccl_aborting(uint32_t names) {
  Tracker* tracker = current_tracker;
  if (tracker == nullptr || names == 0) return;
  tracker->queue.Push(What::kAborting, 0, [&](Event& event) { event.number = names; });
}

int rankscope_nccl_attached() { return attached && !declined ? 1 : 0; }

void rankscope_nccl_follow_step(const int64_t* step) { followed_step = step; }

void rankscope_nccl_leave() {
  if (Tracker* tracker = current_tracker) tracker->Leave();
}

}  // extern "C"
