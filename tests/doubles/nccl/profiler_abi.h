#pragma once

// NCCL's side of the profiler interface, by bare offsets. It shares nothing with the plugin's own
// declarations, so a mistake there shows here.

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

namespace rankscope::doubles {

enum EventType : int {
  kGroup = 1,
  kColl = 2,
  kP2p = 4,
  kProxyOp = 8,
  kProxyStep = 16,
  kKernelCh = 64,
  kGroupApi = 256,
  kCollApi = 512,
  kP2pApi = 1024,
};

enum EventState : int {
  kSendGpuWait = 8,
  kSendWait = 9,
  kSendPeerWait = 20,
  kKernelChStop = 22,
  kGroupStartApiStop = 23,
  kGroupEndApiStart = 24,
};

/// One event, as NCCL describes it.
class Descriptor {
 public:
  Descriptor(std::uint64_t type, const void* parent) { Set(0, type).Set(8, parent); }

  static Descriptor GroupApi(int depth) { return Descriptor(kGroupApi, nullptr).Set(28, depth); }

  static Descriptor CollApi(void* parent, const char* func, std::size_t count, const char* type,
                            int root, const void* stream, bool captured) {
    return Descriptor(kCollApi, parent)
        .Set(24, func)
        .Set(32, count)
        .Set(40, type)
        .Set(48, root)
        .Set(56, stream)
        .Set(64, captured);
  }

  static Descriptor P2pApi(void* parent, const char* func, std::size_t count, const char* type,
                           const void* stream, bool captured) {
    return Descriptor(kP2pApi, parent)
        .Set(24, func)
        .Set(32, count)
        .Set(40, type)
        .Set(48, stream)
        .Set(56, captured);
  }

  static Descriptor Coll(void* parent, const char* func, std::size_t count, const char* type,
                         int root, std::uint8_t channels, const char* protocol = "LL") {
    const char* algorithm = "RING";
    return Descriptor(kColl, parent)
        .Set(32, func)
        .Set(56, count)
        .Set(64, root)
        .Set(72, type)
        .Set(80, channels)
        .Set(88, algorithm)
        .Set(96, protocol);
  }

  static Descriptor P2p(void* parent, const char* func, std::size_t count, const char* type,
                        int peer, std::uint8_t channels) {
    return Descriptor(kP2p, parent)
        .Set(24, func)
        .Set(40, type)
        .Set(48, count)
        .Set(56, peer)
        .Set(60, channels);
  }

  static Descriptor KernelCh(void* parent, std::uint8_t channel, std::uint64_t gpu_ns) {
    return Descriptor(kKernelCh, parent).Set(24, channel).Set(32, gpu_ns);
  }

  static Descriptor ProxyOp(void* parent, int pid, std::uint8_t channel, int peer, int sends) {
    return Descriptor(kProxyOp, parent).Set(24, pid).Set(28, channel).Set(32, peer).Set(44, sends);
  }

  static Descriptor ProxyStep(void* parent, int step) {
    return Descriptor(kProxyStep, parent).Set(24, step);
  }

  template <typename T>
  Descriptor& Set(std::size_t offset, T value) {
    std::memcpy(&bytes_[offset], static_cast<const void*>(&value),
                sizeof(value));  // NOLINT(bugprone-sizeof-expression)
    return *this;
  }

 private:
  alignas(8) std::array<char, 112> bytes_{};
};

/// A plugin's exported functions.
class Plugin {
 public:
  /// Takes the newest version up to `newest`. Its `version` is 0 if `library` has none.
  Plugin(void* library, int newest) {
    for (version = newest; version >= 4; --version) {
      table_ =
          static_cast<Table*>(dlsym(library, ("ncclProfiler_v" + std::to_string(version)).c_str()));
      if (table_ != nullptr) return;
    }
    version = 0;
  }

  /// Gives the context.
  void* Init(std::uint64_t id, int* mask, const char* name, int size, int rank) const {
    using V4 = int (*)(void**, int*, const char*, std::uint64_t, int, int, int, Logger);
    using V5 = int (*)(void**, std::uint64_t, int*, const char*, int, int, int, Logger);
    void* context = nullptr;
    if (version == 4) {
      reinterpret_cast<V4>(table_->init)(&context, mask, name, id, 1, size, rank, Quiet);
    } else {
      reinterpret_cast<V5>(table_->init)(&context, id, mask, name, 1, size, rank, Quiet);
    }
    return context;
  }

  /// Gives the handle.
  void* Start(void* context, const Descriptor& event) const {
    void* handle = nullptr;
    table_->start(context, &handle, &event);
    return handle;
  }

  void Stop(void* handle) const {
    if (handle != nullptr) table_->stop(handle);
  }

  void Record(void* handle, int state) const {
    if (handle != nullptr) table_->record(handle, state, nullptr);
  }

  void Record(void* handle, int state, std::uint64_t argument) const {
    if (handle != nullptr) table_->record(handle, state, &argument);
  }

  void Finalize(void* context) const {
    if (context != nullptr) table_->finalize(context);
  }

  int version;

 private:
  using Logger = void (*)(int, unsigned long, const char*, int, const char*, ...);
  static void Quiet(int, unsigned long, const char*, int, const char*, ...) {}
  struct Table {
    const char* name;
    void* init;
    int (*start)(void*, void**, const void*);
    int (*stop)(void*);
    int (*record)(void*, int, const void*);
    int (*finalize)(void*);
  };
  Table* table_ = nullptr;
};

}  // namespace rankscope::doubles
