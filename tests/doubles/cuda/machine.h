#pragma once

// The simulated GPUs. Everything here is used with the machine's mutex held.

#include <cuda.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "doubles/control.h"

namespace rankscope::doubles {

[[noreturn]] void Violation(const std::string& what);

/// Work whose end depends on something other than the clock.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// `stream` reached it at `start_ns`. Gives its end, once known; sets `moved` if it did anything.
  virtual std::optional<std::int64_t> Poll(CUstream stream, std::int64_t start_ns, bool& moved) = 0;
};

struct Op {
  std::int64_t duration_ns = 0;
  std::function<void()> effect;  ///< Runs at the end.
  std::shared_ptr<Kernel> kernel;
  CUevent event = nullptr;  ///< Is stamped, unless it has been recorded again since.
  std::uint64_t event_use = 0;
  std::int64_t queued_ns = 0;
};

/// Queues something, now or at each replay of a graph.
using Node = std::function<void(CUstream)>;

/// What a capture keeps of a node: one from a stream that joined it is replayed on that stream.
inline Node OnBranch(Node node, CUstream branch) {
  if (branch == nullptr) return node;
  return [node = std::move(node), branch](CUstream) { node(branch); };
}

struct Capture {
  CUstream stream;
  CUstreamCaptureMode mode;
  int thread;
  bool invalidated = false;
  std::vector<Node> nodes;
  std::uint64_t id = 0;
  std::vector<CUgraphNode> records = {};  ///< Its event nodes.
  CUgraphNode last_record = nullptr;
  std::vector<CUstream> joined = {};

  CUstream Branch(CUstream on) const { return on != stream ? on : nullptr; }
};

struct ThreadState {
  int id = 0;
  std::array<CUcontext, 16> contexts{};
  std::size_t depth = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  int inside = 0;

  CUcontext current() const { return depth > 0 ? contexts[depth - 1] : nullptr; }
  void SetCurrent(CUcontext context);
};

ThreadState& ThisThread();

}  // namespace rankscope::doubles

struct CUctx_st {
  int device = 0;
  int references = 0;
  bool active = false;
  unsigned long long id = 0;
  std::uint64_t life = 0;  ///< Changes when it ends, and so outdates its handles.
  CUstream legacy = nullptr;
  std::map<int, CUstream> per_thread;
  CUcontext primary = nullptr;  ///< Set for a green context.
  int holder = 0;               ///< The thread that a green context is current on.

  CUcontext whole() { return primary != nullptr ? primary : this; }
};

struct CUgraphNode_st {
  CUevent event = nullptr;
  CUstream branch = nullptr;
  std::size_t index = 0;  ///< Among its graph's nodes.
  bool destroyed = false;
};

struct CUstream_st {
  CUcontext context = nullptr;
  std::uint64_t life = 0;
  bool destroyed = false;
  unsigned long long id = 0;
  bool blocking = true;
  std::deque<rankscope::doubles::Op> ops;
  std::int64_t free_ns = 0;
  rankscope::doubles::Capture* capture = nullptr;
};

struct CUevent_st {
  CUcontext context = nullptr;
  std::uint64_t life = 0;
  bool destroyed = false;
  bool timing = true;
  bool captured = false;
  std::uint64_t capture_id = 0;
  std::uint64_t uses = 0;
  std::uint64_t stamped_use = 0;
  std::int64_t stamp_ns = 0;
};

namespace rankscope::doubles {

/// One function of the API.
struct Entry {
  std::int64_t calls = 0;
  std::optional<Callers> blocked;
  CUresult error = CUDA_SUCCESS;
  int error_after = 0;
};

struct Machine {
  static constexpr int kMostDevices = 16;

  /// Never destroyed.
  static Machine& Get();

  std::int64_t Now() const;

  /// Runs every stream up to now.
  void Pump();

  /// Runs `action` in a later Pump, as a thread of NCCL's would.
  void After(std::int64_t delay_ns, std::function<void()> action);

  CUcontext Primary(int device) { return &primaries[device]; }
  void Activate(CUcontext context);
  void Deactivate(CUcontext context);

  CUstream NewStream(CUcontext context, bool blocking);
  CUevent NewEvent(CUcontext context, bool timing);

  /// Turns 0 and the two special handles into streams of `context`.
  CUresult Resolve(CUstream& stream, CUcontext context);

  /// Whether work may be queued on a resolved stream. A refusal invalidates the capture behind it.
  CUresult CheckUsable(CUstream stream);
  Capture* CaptureBlocking(CUstream stream);

  /// For a call that is unsafe during a capture. A refusal invalidates the captures behind it.
  CUresult CheckUnsafeCall();

  /// Runs the node, or adds it to the stream's capture.
  CUresult Submit(CUstream stream, const Node& node);
  void Queue(CUstream stream, Op op);
  void QueueRecord(CUstream stream, CUevent event);

  bool Idle(CUcontext context) const;
  CUresult Synchronise(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done);

  std::mutex mutex;
  std::condition_variable unblocked;
  Behaviour behaviour;
  std::map<std::string, Entry> entries;
  Entry any;
  int blocked_calls = 0;
  bool synchronising_forbidden = false;
  bool initialised = false;
  bool exiting = false;
  bool forked = false;
  CUresult sticky = CUDA_SUCCESS;
  std::int64_t advanced_ns = 0;
  std::array<int, kMostDevices> contexts_created{};
  std::array<CUctx_st, kMostDevices> primaries;
  std::deque<CUctx_st> contexts;
  std::list<Capture> captures;
  std::uint64_t last_capture_id = 0;
  std::deque<CUgraphNode_st> record_nodes;
  std::vector<CUstream> busy;
  std::multimap<std::int64_t, std::function<void()>> actions;

 private:
  Machine();
  bool RunFront(CUstream stream, std::int64_t now_ns, bool& moved);

  // Kept for ever, so that use after destruction can be caught.
  std::deque<CUstream_st> streams_;
  std::deque<CUevent_st> events_;
  unsigned long long last_id_ = 0;
};

template <typename Handle>
void CheckAlive(Handle handle, const char* what) {
  if (handle->destroyed) Violation(std::string(what) + " was used after it was destroyed");
  if (handle->life != handle->context->life) {
    Violation(std::string(what) + " was used after its context was reset");
  }
}

/// Holds the machine's mutex, for the length of a call.
class Locked {
 public:
  Locked();
  ~Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

  Machine* operator->() const { return &machine; }

  Machine& machine;
  std::unique_lock<std::mutex> lock;
};

/// What every call goes through: counting, blocking, and the errors that come before its own.
/// `despite_fault` is for calls that still work after a sticky error.
CUresult Enter(Locked& machine, Entry& entry, bool despite_fault);
Entry& EntryOf(const char* function);

}  // namespace rankscope::doubles
