/* A profiler of its own, preloaded after rankscope's. It counts each rank's calls by kind, and
 * writes them to $COUNTS/RANK. It knows the calls that LAMMPS and HPC Challenge make. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* clang-format off */
#define KINDS(X) X(send) X(recv) X(barrier) X(broadcast) X(reduce) X(all_reduce) X(scan) \
  X(all_gather) X(all_to_all) X(gather) X(scatter) X(reduce_scatter) X(setup)
#define DECLARE(kind) static long n_##kind;
KINDS(DECLARE)

#define COUNT(name, how, parameters, arguments) \
  int MPI_##name parameters { how; return PMPI_##name arguments; }
#define OUT const void* a, int n, MPI_Datatype t
#define IN void* b, int m, MPI_Datatype u
#define MANY_IN void* b, const int* m, const int* at, MPI_Datatype u
#define MANY_OUT const void* a, const int* n, const int* from, MPI_Datatype t
#define SENT n_send += to != MPI_PROC_NULL
#define RECEIVED n_recv += from != MPI_PROC_NULL
#define SEND(name) COUNT(name, SENT, (OUT, int to, int g, MPI_Comm c), (a, n, t, to, g, c))
#define POST(name) \
  COUNT(name, SENT, (OUT, int to, int g, MPI_Comm c, MPI_Request* r), (a, n, t, to, g, c, r))
#define REDUCE(name, kind, Count) COUNT(name, ++n_##kind, \
  (const void* a, void* b, Count n, MPI_Datatype t, MPI_Op o, MPI_Comm c), (a, b, n, t, o, c))

SEND(Send) SEND(Ssend) SEND(Rsend) POST(Isend) POST(Issend)
COUNT(Recv, RECEIVED, (IN, int from, int g, MPI_Comm c, MPI_Status* s), (b, m, u, from, g, c, s))
COUNT(Irecv, RECEIVED, (IN, int from, int g, MPI_Comm c, MPI_Request* r), (b, m, u, from, g, c, r))
COUNT(Sendrecv, (SENT, RECEIVED),
      (OUT, int to, int g, IN, int from, int h, MPI_Comm c, MPI_Status* s),
      (a, n, t, to, g, b, m, u, from, h, c, s))
COUNT(Barrier, ++n_barrier, (MPI_Comm c), (c))
COUNT(Bcast, ++n_broadcast, (IN, int r, MPI_Comm c), (b, m, u, r, c))
COUNT(Reduce, ++n_reduce,
      (const void* a, void* b, int n, MPI_Datatype t, MPI_Op o, int r, MPI_Comm c),
      (a, b, n, t, o, r, c))
REDUCE(Allreduce, all_reduce, int) REDUCE(Scan, scan, int)
REDUCE(Reduce_scatter, reduce_scatter, const int*)
COUNT(Allgather, ++n_all_gather, (OUT, IN, MPI_Comm c), (a, n, t, b, m, u, c))
COUNT(Allgatherv, ++n_all_gather, (OUT, MANY_IN, MPI_Comm c), (a, n, t, b, m, at, u, c))
COUNT(Alltoall, ++n_all_to_all, (OUT, IN, MPI_Comm c), (a, n, t, b, m, u, c))
COUNT(Alltoallv, ++n_all_to_all, (MANY_OUT, MANY_IN, MPI_Comm c), (a, n, from, t, b, m, at, u, c))
COUNT(Gather, ++n_gather, (OUT, IN, int r, MPI_Comm c), (a, n, t, b, m, u, r, c))
COUNT(Gatherv, ++n_gather, (OUT, MANY_IN, int r, MPI_Comm c), (a, n, t, b, m, at, u, r, c))
COUNT(Scatter, ++n_scatter, (OUT, IN, int r, MPI_Comm c), (a, n, t, b, m, u, r, c))
COUNT(Comm_dup, ++n_setup, (MPI_Comm c, MPI_Comm* d), (c, d))
COUNT(Comm_split, ++n_setup, (MPI_Comm c, int color, int key, MPI_Comm* d), (c, color, key, d))
COUNT(Cart_create, ++n_setup, (MPI_Comm c, int n, const int* s, const int* p, int r, MPI_Comm* d),
      (c, n, s, p, r, d))
    /* clang-format on */

    int MPI_Finalize(void) {
  int rank = 0;
  char path[4096];
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  snprintf(path, sizeof(path), "%s/%d", getenv("COUNTS"), rank);
  FILE* file = fopen(path, "w");
#define PRINT(kind) fprintf(file, #kind " %ld\n", n_##kind);
  KINDS(PRINT)
  fprintf(file, "teardown 1\n");
  fclose(file);
  return PMPI_Finalize();
}
