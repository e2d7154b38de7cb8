/* Preloaded before the capture, it makes rank 2 sleep for 2 ms before each MPI_Send. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

int MPI_Send(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm) {
  int rank;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 2) usleep(2000);
  __typeof__(&MPI_Send) next = (__typeof__(&MPI_Send))dlsym(RTLD_NEXT, "MPI_Send");
  return next(data, count, type, peer, tag, comm);
}
