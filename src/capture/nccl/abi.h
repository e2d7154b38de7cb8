#pragma once

// Versions 4 and 5 of NCCL's profiler interface, whose headers NCCL does not install.
// tests/gpu/check_nccl_abi compares this with the debug information in a real library.

#include <cstddef>
#include <cstdint>

namespace rankscope::nccl_plugin::profiler {

/// The types of events, which are also the bits of the mask.
enum Type : std::uint64_t {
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

enum State : int { kProxyStepSendWait = 9, kKernelChStop = 22, kGroupEndApiStart = 24 };

struct GroupApi {
  bool graph_captured;
  int group_depth;
};

struct CollApi {
  const char* func;
  std::size_t count;
  const char* datatype;
  int root;
  void* stream;
  bool graph_captured;
};

struct P2pApi {
  const char* func;
  std::size_t count;
  const char* datatype;
  void* stream;
  bool graph_captured;
};

struct Coll {
  std::uint64_t seq_number;
  const char* func;
  const void* send_buff;
  void* recv_buff;
  std::size_t count;
  int root;
  const char* datatype;
  std::uint8_t n_channels;
  std::uint8_t n_warps;
  const char* algo;
  const char* proto;
};

struct P2p {
  const char* func;
  void* buff;
  const char* datatype;
  std::size_t count;
  int peer;
  std::uint8_t n_channels;  ///< Not set in version 4.
};

struct ProxyOp {
  int pid;
  std::uint8_t channel_id;
  int peer;
  int n_steps;
  int chunk_size;
  int is_send;
};

struct ProxyStep {
  int step;
};

struct KernelCh {
  std::uint8_t channel_id;
  std::uint64_t p_timer;
};

/// What the two versions share. In version 4 only the first byte of `type` is set.
struct Descriptor {
  std::uint64_t type;
  void* parent_obj;
  int rank;
  union {
    GroupApi group_api;
    CollApi coll_api;
    P2pApi p2p_api;
    Coll coll;
    P2p p2p;
    ProxyOp proxy_op;
    ProxyStep proxy_step;
    KernelCh kernel_ch;
  };
};
static_assert(sizeof(void*) != 8 || sizeof(Descriptor) == 104);

/// A step's size in bytes, or a channel's end on the GPU's clock.
using StateArgument = std::uint64_t;

using Logger = void (*)(int level, unsigned long flags, const char* file, int line,
                        const char* format, ...);
using InitV4 = int (*)(void** context, int* mask, const char* name, std::uint64_t id, int nodes,
                       int size, int rank, Logger logger);
using InitV5 = int (*)(void** context, std::uint64_t id, int* mask, const char* name, int nodes,
                       int size, int rank, Logger logger);

template <typename Init>
struct Profiler {
  const char* name;
  Init init;
  int (*start_event)(void* context, void** handle, const Descriptor* descriptor);
  int (*stop_event)(void* handle);
  int (*record_event_state)(void* handle, int state, const StateArgument* argument);
  int (*finalize)(void* context);
};

}  // namespace rankscope::nccl_plugin::profiler
