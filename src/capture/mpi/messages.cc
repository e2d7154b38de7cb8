// Sends, receives and probes. One to or from MPI_PROC_NULL moves nothing, and has no row.

#include <new>
#include <unordered_map>
#include <utility>

#include "capture/mpi/payload.h"
#include "capture/mpi/requests.h"

using namespace rankscope::mpi;

namespace {

/// One side of a message, as the program gave it.
struct Side {
  rankscope_call_start Start(rankscope_wait wait) const noexcept {
    return Describe(kind, wait, Elements(count, type),
                    peer == MPI_ANY_SOURCE ? RANKSCOPE_ANY : peer,
                    tag == MPI_ANY_TAG ? RANKSCOPE_ANY : tag);
  }

  rankscope_kind kind;
  int count;
  MPI_Datatype type;
  int peer;
  int tag;
};

/// The receive that a probe began, if this one takes the message that it found.
rankscope_call* TakeProbed(Comm& comm, const Side& side) noexcept {
  const TableLock lock;
  const Probe& probe = comm.probe;
  const bool takes = probe.found &&
                     (side.peer == probe.message.MPI_SOURCE || side.peer == MPI_ANY_SOURCE) &&
                     (side.tag == probe.message.MPI_TAG || side.tag == MPI_ANY_TAG);
  return takes ? std::exchange(comm.probe, {}).call : nullptr;
}

rankscope_call* Begin(Comm* comm, const Side& side, rankscope_wait wait) noexcept {
  if (comm == nullptr || side.peer == MPI_PROC_NULL) return nullptr;
  if (rankscope_call* probed = side.kind == RANKSCOPE_RECV ? TakeProbed(*comm, side) : nullptr) {
    SetWait(probed, wait);
    return probed;
  }
  const rankscope_call_start start = side.Start(wait);
  return rankscope_call_begin(comm->recorded, &start);
}

void KeepPersistent(MPI_Comm handle, const Side& side, int error,
                    const MPI_Request* made) noexcept {
  Comm* comm = error == MPI_SUCCESS && side.peer != MPI_PROC_NULL ? Find(handle) : nullptr;
  if (Request* request =
          comm == nullptr ? nullptr : Add(*made, nullptr, side.kind == RANKSCOPE_RECV)) {
    request->persistent = true;
    request->start = side.Start(RANKSCOPE_POSTED);
    request->comm = comm->shared_from_this();
  }
}

template <typename Exchange>
int SendAndReceive(MPI_Comm handle, const Side& out, const Side& in, MPI_Status* given,
                   Exchange exchange) {
  Comm* comm = Find(handle);
  const StatusPlace status(given);
  rankscope_call* send = Begin(comm, out, RANKSCOPE_BLOCKED);
  rankscope_call* receive = Begin(comm, in, RANKSCOPE_BLOCKED);
  const int error = exchange(status.get());
  End(send, error);
  End(receive, error, status.get());
  return error;
}

/// The receives that began with MPI_Mprobe or MPI_Improbe. Under the TableLock, and never
/// destroyed.
auto& matched = *new std::unordered_map<MPI_Message, rankscope_call*>;

void KeepMatched(MPI_Message message, rankscope_call* call) noexcept try {
  const TableLock lock;
  matched[message] = call;
} catch (const std::bad_alloc&) {
  End(call, MPI_SUCCESS);
}

rankscope_call* TakeMatched(const MPI_Message* message) noexcept {
  if (message == nullptr) return nullptr;
  const TableLock lock;
  const auto entry = matched.extract(*message);
  return entry ? entry.mapped() : nullptr;
}

/// Times `look(status)` as the start of a receive. `flag` is null for one that blocks, and
/// `message` for one that leaves the message to any receive.
template <typename Look>
int TimeProbe(MPI_Comm handle, int source, const int* flag, const MPI_Message* message,
              MPI_Status* given, Look look) {
  Comm* comm = source == MPI_PROC_NULL ? nullptr : Find(handle);
  if (comm == nullptr) return look(given);
  Probe probe;
  {
    const TableLock lock;
    probe = std::exchange(comm->probe, {});
  }
  if (probe.call != nullptr && probe.source != source) {
    // A loop that asks several sources in turn waits for any of them.
    if (flag != nullptr && !probe.found) source = MPI_ANY_SOURCE;
    if (probe.source != source) rankscope_call_discard(std::exchange(probe.call, nullptr));
  }
  if (probe.call == nullptr) {
    const auto start =
        Side{RANKSCOPE_RECV, -1, MPI_BYTE, source, MPI_ANY_TAG}.Start(RANKSCOPE_POSTED);
    probe.call = rankscope_call_begin(comm->recorded, &start);
  }

  const StatusPlace status(given);
  SetWait(probe.call, flag == nullptr ? RANKSCOPE_BLOCKED : RANKSCOPE_POLLED);
  const int error = look(status.get());
  probe.found = error == MPI_SUCCESS && (flag == nullptr || *flag != 0);
  probe.source = source;
  if (probe.found) probe.message = *status.get();
  if (probe.found || error != MPI_SUCCESS) SetWait(probe.call, RANKSCOPE_POSTED);

  if (probe.found && message != nullptr) {
    KeepMatched(*message, probe.call);
  } else {
    const TableLock lock;
    rankscope_call_discard(std::exchange(comm->probe, probe).call);  // Another thread's.
  }
  return error;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define RANKSCOPE_SEND_MODE(Blocking, Posted)                                                     \
  int rankscope_MPI_##Blocking(const void* data, int count, MPI_Datatype type, int peer, int tag, \
                               MPI_Comm comm) {                                                   \
    rankscope_call* call =                                                                        \
        Begin(Find(comm), {RANKSCOPE_SEND, count, type, peer, tag}, RANKSCOPE_BLOCKED);           \
    const int error = next.Blocking(data, count, type, peer, tag, comm);                          \
    End(call, error);                                                                             \
    return error;                                                                                 \
  }                                                                                               \
  int rankscope_MPI_##Posted(const void* data, int count, MPI_Datatype type, int peer, int tag,   \
                             MPI_Comm comm, MPI_Request* request) {                               \
    rankscope_call* call =                                                                        \
        Begin(Find(comm), {RANKSCOPE_SEND, count, type, peer, tag}, RANKSCOPE_POSTED);            \
    const int error = next.Posted(data, count, type, peer, tag, comm, request);                   \
    Follow(call, error, request);                                                                 \
    return error;                                                                                 \
  }                                                                                               \
  int rankscope_MPI_##Blocking##_init(const void* data, int count, MPI_Datatype type, int peer,   \
                                      int tag, MPI_Comm comm, MPI_Request* request) {             \
    const int error = next.Blocking##_init(data, count, type, peer, tag, comm, request);          \
    KeepPersistent(comm, {RANKSCOPE_SEND, count, type, peer, tag}, error, request);               \
    return error;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

RANKSCOPE_SEND_MODE(Send, Isend)
RANKSCOPE_SEND_MODE(Bsend, Ibsend)
RANKSCOPE_SEND_MODE(Ssend, Issend)
RANKSCOPE_SEND_MODE(Rsend, Irsend)

int rankscope_MPI_Recv(void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                       MPI_Status* given) {
  const StatusPlace status(given);
  rankscope_call* call =
      Begin(Find(comm), {RANKSCOPE_RECV, count, type, peer, tag}, RANKSCOPE_BLOCKED);
  const int error = next.Recv(data, count, type, peer, tag, comm, status.get());
  End(call, error, status.get());
  return error;
}

int rankscope_MPI_Irecv(void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                        MPI_Request* request) {
  rankscope_call* call =
      Begin(Find(comm), {RANKSCOPE_RECV, count, type, peer, tag}, RANKSCOPE_POSTED);
  const int error = next.Irecv(data, count, type, peer, tag, comm, request);
  Follow(call, error, request, /*receives=*/true);
  return error;
}

int rankscope_MPI_Recv_init(void* data, int count, MPI_Datatype type, int peer, int tag,
                            MPI_Comm comm, MPI_Request* request) {
  const int error = next.Recv_init(data, count, type, peer, tag, comm, request);
  KeepPersistent(comm, {RANKSCOPE_RECV, count, type, peer, tag}, error, request);
  return error;
}

int rankscope_MPI_Sendrecv(const void* out, int out_count, MPI_Datatype out_type, int target,
                           int out_tag, void* in, int in_count, MPI_Datatype in_type, int source,
                           int in_tag, MPI_Comm comm, MPI_Status* given) {
  return SendAndReceive(comm, {RANKSCOPE_SEND, out_count, out_type, target, out_tag},
                        {RANKSCOPE_RECV, in_count, in_type, source, in_tag}, given,
                        [&](MPI_Status* status) {
                          return next.Sendrecv(out, out_count, out_type, target, out_tag, in,
                                               in_count, in_type, source, in_tag, comm, status);
                        });
}

int rankscope_MPI_Sendrecv_replace(void* data, int count, MPI_Datatype type, int target,
                                   int out_tag, int source, int in_tag, MPI_Comm comm,
                                   MPI_Status* given) {
  return SendAndReceive(comm, {RANKSCOPE_SEND, count, type, target, out_tag},
                        {RANKSCOPE_RECV, count, type, source, in_tag}, given,
                        [&](MPI_Status* status) {
                          return next.Sendrecv_replace(data, count, type, target, out_tag, source,
                                                       in_tag, comm, status);
                        });
}

int rankscope_MPI_Probe(int source, int tag, MPI_Comm comm, MPI_Status* given) {
  return TimeProbe(comm, source, nullptr, nullptr, given,
                   [&](MPI_Status* status) { return next.Probe(source, tag, comm, status); });
}

int rankscope_MPI_Iprobe(int source, int tag, MPI_Comm comm, int* flag, MPI_Status* given) {
  return TimeProbe(comm, source, flag, nullptr, given, [&](MPI_Status* status) {
    return next.Iprobe(source, tag, comm, flag, status);
  });
}

int rankscope_MPI_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message* message,
                         MPI_Status* given) {
  return TimeProbe(comm, source, nullptr, message, given, [&](MPI_Status* status) {
    return next.Mprobe(source, tag, comm, message, status);
  });
}

int rankscope_MPI_Improbe(int source, int tag, MPI_Comm comm, int* flag, MPI_Message* message,
                          MPI_Status* given) {
  return TimeProbe(comm, source, flag, message, given, [&](MPI_Status* status) {
    return next.Improbe(source, tag, comm, flag, message, status);
  });
}

int rankscope_MPI_Mrecv(void* data, int count, MPI_Datatype type, MPI_Message* message,
                        MPI_Status* given) {
  const StatusPlace status(given);
  rankscope_call* call = TakeMatched(message);
  SetWait(call, RANKSCOPE_BLOCKED);
  const int error = next.Mrecv(data, count, type, message, status.get());
  End(call, error, status.get());
  return error;
}

int rankscope_MPI_Imrecv(void* data, int count, MPI_Datatype type, MPI_Message* message,
                         MPI_Request* request) {
  rankscope_call* call = TakeMatched(message);
  const int error = next.Imrecv(data, count, type, message, request);
  Follow(call, error, request, /*receives=*/true);
  return error;
}
