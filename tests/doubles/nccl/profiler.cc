#include "doubles/nccl/profiler.h"

#include <strings.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <functional>

#include "doubles/nccl/fused_kernel.h"
#include "doubles/nccl/profiler_abi.h"

namespace rankscope::doubles {
namespace {

constexpr int kChannels = 2;

struct Loaded {
  void* library = nullptr;
  std::optional<Plugin> plugin;
  int users = 0;
  int mask = 0;
} loaded;

thread_local bool in_group = false;
thread_local void* group_api = nullptr;

bool Load() {
  if (loaded.users > 0) return true;
  const char* named = std::getenv("NCCL_PROFILER_PLUGIN");
  if (named != nullptr && strcasecmp(named, "none") == 0) return false;
  loaded.library = dlopen(named != nullptr ? named : "libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL);
  if (loaded.library == nullptr && named != nullptr) {
    loaded.library =
        dlopen(("libnccl-profiler-" + std::string(named) + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (loaded.library == nullptr) return false;
  loaded.plugin.emplace(loaded.library,
                        Setting("RANKSCOPE_DOUBLE_PROFILER_VERSION").first == 4 ? 4 : 5);
  if (loaded.plugin->version == 0) dlclose(loaded.library);
  return loaded.plugin->version != 0;
}

bool Wanted(int types) { return (loaded.mask & types) != 0; }
bool CallsWanted() { return Wanted(kColl | kP2p | kProxyOp | kProxyStep | kKernelCh); }

const char* TypeName(ncclDataType_t type) {
  constexpr const char* kNames[] = {"ncclInt8",     "Unknown",        "ncclInt32",
                                    "ncclUint32",   "ncclInt64",      "ncclUint64",
                                    "ncclFloat16",  "ncclFloat32",    "ncclFloat64",
                                    "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
  return kNames[type];
}

/// Null for the calls that NCCL makes of sends and receives.
const char* FunctionName(NcclCall::Kind kind) {
  constexpr const char* kNames[] = {"AllReduce", "AllGather", "ReduceScatter", nullptr, "Broadcast",
                                    "Reduce",    nullptr,     nullptr,         "Send",  "Recv"};
  return kNames[kind];
}

bool IsMessage(NcclCall::Kind kind) { return kind >= NcclCall::kSend; }

/// The kinds and peers of the tasks that a call becomes.
std::vector<std::pair<NcclCall::Kind, int>> TasksOf(const NcclCall& call, const NcclRank& rank) {
  if (FunctionName(call.kind) != nullptr) return {{call.kind, call.peer}};
  std::vector<std::pair<NcclCall::Kind, int>> tasks;
  const auto goes = [&](int from, int to) {
    return call.kind == NcclCall::kAllToAll ||
           call.peer == (call.kind == NcclCall::kGather ? to : from);
  };
  for (int peer = 0; peer < rank.size; ++peer) {
    if (goes(rank.rank, peer)) tasks.emplace_back(NcclCall::kSend, peer);
    if (goes(peer, rank.rank)) tasks.emplace_back(NcclCall::kRecv, peer);
  }
  return tasks;
}

}  // namespace

std::pair<long, long> Setting(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return {-1, -1};
  char* rest = nullptr;
  const long first = std::strtol(text, &rest, 10);
  return {first, *rest == ',' ? std::strtol(rest + 1, nullptr, 10) : -1};
}

std::int64_t NetworkNs(std::size_t bytes, std::optional<int> rank) {
  const long mb_per_s = Setting("RANKSCOPE_DOUBLE_NETWORK").first;
  const auto [slow, times] = Setting("RANKSCOPE_DOUBLE_SLOW_LINK");
  if (mb_per_s <= 0) return 0;
  const bool slowed = times > 0 && rank.value_or(slow) == slow;
  return static_cast<std::int64_t>(bytes) * 1000 / mb_per_s * (slowed ? times : 1);
}

void Profiler::Init() {
  if (std::exchange(tried_, true) || !Load()) return;
  ++loaded.users;
  *attached_ = true;
  context_ = loaded.plugin->Init(std::hash<std::string>()(rank_.fabric.name()), &loaded.mask,
                                 nullptr, rank_.size, rank_.rank);
}

void Profiler::Finalize() {
  if (!std::exchange(*attached_, false)) return;
  loaded.plugin->Finalize(context_);
  if (--loaded.users == 0) dlclose(loaded.library);
}

void Profiler::Issue(NcclCall& call, int group_depth) {
  if (!*attached_ || loaded.plugin->version < 5 || !CallsWanted()) return;
  const Plugin& plugin = *loaded.plugin;
  if (!std::exchange(in_group, true)) {
    group_api = plugin.Start(context_, Descriptor::GroupApi(group_depth));
    plugin.Record(group_api, kGroupStartApiStop);
  }
  const bool captured = call.stream->capture != nullptr;
  for (const auto& [kind, peer] : TasksOf(call, rank_)) {
    const char *name = FunctionName(kind), *type = TypeName(call.type);
    call.issued.push_back(plugin.Start(
        context_,
        IsMessage(kind)
            ? Descriptor::P2pApi(group_api, name, call.count, type, call.stream, captured)
            : Descriptor::CollApi(group_api, name, call.count, type, peer, call.stream, captured)));
    plugin.Stop(call.issued.back());
  }
}

void Profiler::GroupEnding() {
  if (in_group && loaded.users > 0) loaded.plugin->Record(group_api, kGroupEndApiStart);
}

void Profiler::GroupEnded() {
  if (std::exchange(in_group, false) && loaded.users > 0) loaded.plugin->Stop(group_api);
}

bool Profiler::ReportsReplays() const {
  return *attached_ && (Wanted(kKernelCh) || NetworkNs(1 << 20, rank_.rank) > 0);
}

void Profiler::Launch(const std::vector<NcclCall>& calls, KernelEvents& events) {
  if (!*attached_ || !CallsWanted()) return;
  const Plugin& plugin = *loaded.plugin;
  void* group = plugin.Start(context_, Descriptor(kGroup, nullptr));
  for (const NcclCall& call : calls) {
    std::size_t index = 0;
    for (const auto& [kind, peer] : TasksOf(call, rank_)) {
      void* parent = index < call.issued.size() ? call.issued[index++] : group;
      const bool as_bytes = kind == NcclCall::kAllGather || kind == NcclCall::kBroadcast;
      const std::size_t count = as_bytes ? call.bytes() : call.count;
      const char *name = FunctionName(kind), *type = TypeName(as_bytes ? ncclInt8 : call.type);
      const std::uint8_t told =
          plugin.version == 4 ? 0xa5 : kChannels;  // Version 4 leaves it unset.
      Descriptor event = IsMessage(kind)
                             ? Descriptor::P2p(parent, name, count, type, peer, told)
                             : Descriptor::Coll(parent, name, count, type, peer, kChannels);
      if (plugin.version == 4) event.Set(1, std::uint32_t{0xa5a5a5a5});  // And its padding.
      const bool idle = IsMessage(kind) && (peer == rank_.rank || count == 0);
      const int to = IsMessage(kind) ? peer : (rank_.rank + 1) % rank_.size;
      events.tasks.push_back({plugin.Start(context_, event), idle ? 0 : kChannels,
                              idle || kind == NcclCall::kRecv ? -1 : to, call.bytes()});
    }
  }
  for (const KernelEvents::Task& task : events.tasks) plugin.Stop(task.handle);
  plugin.Stop(group);
  for (const KernelEvents::Task& task : events.tasks) {
    if (task.network_peer < 0 || NetworkNs(1 << 20, rank_.rank) == 0) continue;
    for (std::uint8_t channel = 0; channel < kChannels && Wanted(kProxyOp | kProxyStep);
         ++channel) {
      const auto op = Descriptor::ProxyOp(task.handle, getpid(), channel, task.network_peer, 1);
      events.sends.emplace_back(plugin.Start(context_, op), task.bytes / kChannels);
    }
  }
}

std::uint64_t Profiler::GpuNs(std::int64_t ns) const {
  const double drift_ppm = Machine::Get().behaviour.drift_ppm;
  return ns + std::llround(static_cast<double>(ns) * drift_ppm / 1e6) +
         (rank_.context->device + 1) * 9'000'000'000'000;
}

void Profiler::Begin(KernelEvents& events, std::int64_t ns) {
  if (!*attached_ || !Wanted(kKernelCh)) return;
  for (const KernelEvents::Task& task : events.tasks) {
    for (int channel = 0; channel < task.channels; ++channel) {
      events.channels.push_back(loaded.plugin->Start(
          context_,
          Descriptor::KernelCh(task.handle, static_cast<std::uint8_t>(channel), GpuNs(ns))));
    }
  }
}

void Profiler::Transfer(KernelEvents& events) {
  if (!*attached_) return;
  const Plugin& plugin = *loaded.plugin;
  for (const auto& [send, bytes] : std::exchange(events.sends, {})) {
    void* step =
        Wanted(kProxyStep) ? plugin.Start(context_, Descriptor::ProxyStep(send, 0)) : nullptr;
    for (const int state : {kSendGpuWait, kSendPeerWait, kSendWait})
      plugin.Record(step, state, bytes);
    Machine::Get().After(NetworkNs(bytes * kChannels, rank_.rank),
                         [attached = attached_, op = send, step] {
                           if (!*attached) return;
                           loaded.plugin->Stop(step);
                           loaded.plugin->Stop(op);
                         });
  }
}

void Profiler::End(KernelEvents& events, std::int64_t ns) {
  if (!*attached_) return;
  const bool stamps = !rank_.aborted_ns || Setting("RANKSCOPE_DOUBLE_ABORT_STAMPS").first == 1;
  for (void* channel : std::exchange(events.channels, {})) {
    if (stamps) loaded.plugin->Record(channel, kKernelChStop, GpuNs(ns));
    loaded.plugin->Stop(channel);
  }
}

}  // namespace rankscope::doubles
