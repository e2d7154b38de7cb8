// Each collective, blocking and not. Sizes are those of nccl-tests where a member can know them.
// A count or type that MPI ignores, as with MPI_IN_PLACE or away from the root, is never read.

#include "capture/mpi/payload.h"
#include "capture/mpi/requests.h"

using namespace rankscope::mpi;

namespace {

/// `payload(comm)` is asked only where the call is recorded.
template <typename Size>
rankscope_call* Begin(MPI_Comm handle, rankscope_kind kind, rankscope_wait wait, int root,
                      Size payload) noexcept {
  const Comm* comm = Find(handle);
  if (comm == nullptr) return nullptr;
  const rankscope_call_start start = Describe(kind, wait, payload(*comm), root);
  return rankscope_call_begin(comm->recorded, &start);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and lists.
#define RANKSCOPE_UNWRAP(...) __VA_ARGS__

/// `parameters` and `arguments` end in the communicator, `handle`. `payload` may use its `comm`.
#define RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, root, payload, parameters, arguments)    \
  int rankscope_MPI_##Blocking parameters {                                                   \
    rankscope_call* call = Begin(handle, kind, RANKSCOPE_BLOCKED, root,                       \
                                 [&]([[maybe_unused]] const Comm& comm) { return payload; }); \
    const int error = next.Blocking arguments;                                                \
    End(call, error);                                                                         \
    return error;                                                                             \
  }                                                                                           \
  int rankscope_MPI_##Posted(RANKSCOPE_UNWRAP parameters, MPI_Request* request) {             \
    rankscope_call* call = Begin(handle, kind, RANKSCOPE_POSTED, root,                        \
                                 [&]([[maybe_unused]] const Comm& comm) { return payload; }); \
    const int error = next.Posted(RANKSCOPE_UNWRAP arguments, request);                       \
    Follow(call, error, request);                                                             \
    return error;                                                                             \
  }

// clang-format off
#define RANKSCOPE_REDUCTION(Blocking, Posted, kind, payload, Count)                                \
  RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, RANKSCOPE_NONE, payload,                            \
      (const void* out, void* in, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm handle),     \
      (out, in, count, type, op, handle))

#define RANKSCOPE_EVEN(Blocking, Posted, kind, payload)                                            \
  RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, RANKSCOPE_NONE, payload,                            \
      (const void* out, int out_count, MPI_Datatype out_type,                                      \
       void* in, int in_count, MPI_Datatype in_type, MPI_Comm handle),                             \
      (out, out_count, out_type, in, in_count, in_type, handle))

#define RANKSCOPE_ROOTED(Blocking, Posted, kind, payload)                                          \
  RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, root, payload,                                      \
      (const void* out, int out_count, MPI_Datatype out_type,                                      \
       void* in, int in_count, MPI_Datatype in_type, int root, MPI_Comm handle),                   \
      (out, out_count, out_type, in, in_count, in_type, root, handle))

#define RANKSCOPE_UNEVEN_IN(Blocking, Posted, kind, payload)                                       \
  RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, RANKSCOPE_NONE, payload,                            \
      (const void* out, int out_count, MPI_Datatype out_type, void* in, const int* in_counts,      \
       const int* places, MPI_Datatype in_type, MPI_Comm handle),                                  \
      (out, out_count, out_type, in, in_counts, places, in_type, handle))

#define RANKSCOPE_UNEVEN(Blocking, Posted, kind, shares, Place, Type)                              \
  RANKSCOPE_COLLECTIVE(Blocking, Posted, kind, RANKSCOPE_NONE,                                     \
      out == MPI_IN_PLACE ? Shares(shares, in_counts, in_type)                                     \
                          : Shares(shares, out_counts, out_type),                                  \
      (const void* out, const int* out_counts, const Place* out_places, Type out_type,             \
       void* in, const int* in_counts, const Place* in_places, Type in_type, MPI_Comm handle),     \
      (out, out_counts, out_places, out_type, in, in_counts, in_places, in_type, handle))
// NOLINTEND(bugprone-macro-parentheses)

RANKSCOPE_COLLECTIVE(Barrier, Ibarrier, RANKSCOPE_BARRIER, RANKSCOPE_NONE, (Payload{0, 0}),
    (MPI_Comm handle), (handle))
RANKSCOPE_COLLECTIVE(Bcast, Ibcast, RANKSCOPE_BROADCAST, root, Elements(count, type),
    (void* data, int count, MPI_Datatype type, int root, MPI_Comm handle),
    (data, count, type, root, handle))

RANKSCOPE_COLLECTIVE(Reduce, Ireduce, RANKSCOPE_REDUCE, root, Elements(count, type),
    (const void* out, void* in, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm handle),
    (out, in, count, type, op, root, handle))
RANKSCOPE_REDUCTION(Allreduce, Iallreduce, RANKSCOPE_ALL_REDUCE, Elements(count, type), int)
RANKSCOPE_REDUCTION(Scan, Iscan, RANKSCOPE_SCAN, Elements(count, type), int)
RANKSCOPE_REDUCTION(Exscan, Iexscan, RANKSCOPE_SCAN, Elements(count, type), int)
RANKSCOPE_REDUCTION(Reduce_scatter, Ireduce_scatter, RANKSCOPE_REDUCE_SCATTER,
    Shares(comm.size(), count, type), const int*)
RANKSCOPE_REDUCTION(Reduce_scatter_block, Ireduce_scatter_block, RANKSCOPE_REDUCE_SCATTER,
    Elements(comm.size() * count, type), int)

RANKSCOPE_ROOTED(Gather, Igather, RANKSCOPE_GATHER,
    comm.rank == root ? Elements(comm.size() * in_count, in_type)
                      : Elements(comm.size() * out_count, out_type))
RANKSCOPE_ROOTED(Scatter, Iscatter, RANKSCOPE_SCATTER,
    comm.rank == root ? Elements(comm.size() * out_count, out_type)
                      : Elements(comm.size() * in_count, in_type))
RANKSCOPE_COLLECTIVE(Gatherv, Igatherv, RANKSCOPE_GATHER, root,
    comm.rank == root ? Shares(comm.size(), in_counts, in_type) : Elements(out_count, out_type),
    (const void* out, int out_count, MPI_Datatype out_type, void* in, const int* in_counts,
     const int* places, MPI_Datatype in_type, int root, MPI_Comm handle),
    (out, out_count, out_type, in, in_counts, places, in_type, root, handle))
RANKSCOPE_COLLECTIVE(Scatterv, Iscatterv, RANKSCOPE_SCATTER, root,
    comm.rank == root ? Shares(comm.size(), out_counts, out_type) : Elements(in_count, in_type),
    (const void* out, const int* out_counts, const int* places, MPI_Datatype out_type, void* in,
     int in_count, MPI_Datatype in_type, int root, MPI_Comm handle),
    (out, out_counts, places, out_type, in, in_count, in_type, root, handle))

RANKSCOPE_EVEN(Allgather, Iallgather, RANKSCOPE_ALL_GATHER, Elements(comm.size() * in_count, in_type))
RANKSCOPE_EVEN(Alltoall, Ialltoall, RANKSCOPE_ALL_TO_ALL, Elements(comm.size() * in_count, in_type))
RANKSCOPE_UNEVEN_IN(Allgatherv, Iallgatherv, RANKSCOPE_ALL_GATHER,
    Shares(comm.size(), in_counts, in_type))
RANKSCOPE_UNEVEN(Alltoallv, Ialltoallv, RANKSCOPE_ALL_TO_ALL, comm.size(), int, MPI_Datatype)
RANKSCOPE_UNEVEN(Alltoallw, Ialltoallw, RANKSCOPE_ALL_TO_ALL, comm.size(), int, const MPI_Datatype*)

RANKSCOPE_EVEN(Neighbor_allgather, Ineighbor_allgather, RANKSCOPE_NEIGHBOR,
    Elements(comm.neighbors * out_count, out_type))
RANKSCOPE_EVEN(Neighbor_alltoall, Ineighbor_alltoall, RANKSCOPE_NEIGHBOR,
    Elements(comm.neighbors * out_count, out_type))
RANKSCOPE_UNEVEN_IN(Neighbor_allgatherv, Ineighbor_allgatherv, RANKSCOPE_NEIGHBOR,
    Elements(comm.neighbors * out_count, out_type))
RANKSCOPE_UNEVEN(Neighbor_alltoallv, Ineighbor_alltoallv, RANKSCOPE_NEIGHBOR, comm.neighbors, int,
    MPI_Datatype)
RANKSCOPE_UNEVEN(Neighbor_alltoallw, Ineighbor_alltoallw, RANKSCOPE_NEIGHBOR, comm.neighbors,
    MPI_Aint, const MPI_Datatype*)
// clang-format on
