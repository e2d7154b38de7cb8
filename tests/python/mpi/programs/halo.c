/* A ring's halo exchange.  halo FAULT DOUBLES REDUCE [POLL]
 * FAULT is `none`, or `slow` or `hung` for rank 2. Work is sleep, so ranks need no core each. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kSteps = 40, kWorkUs = 15000, kFaulty = 2 };

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const char* fault = rank == kFaulty ? argv[1] : "none";
  const int count = atoi(argv[2]), reduce = atoi(argv[3]);
  const int peers[2] = {(rank + size - 1) % size, (rank + 1) % size};
  double* halos = calloc(4 * (size_t)count, sizeof(double));

  for (int step = 0; step < kSteps; ++step) {
    MPI_Request requests[4];
    for (int side = 0; side < 2; ++side) {
      MPI_Irecv(halos + side * count, count, MPI_DOUBLE, peers[side], side, MPI_COMM_WORLD,
                &requests[side]);
    }
    if (step == 3 && strcmp(fault, "hung") == 0) sleep(600);
    for (int side = 0; side < 2; ++side) {
      MPI_Isend(halos + (2 + side) * count, count, MPI_DOUBLE, peers[side], 1 - side,
                MPI_COMM_WORLD, &requests[2 + side]);
    }
    usleep(strcmp(fault, "slow") == 0 ? 3 * kWorkUs : kWorkUs);
    for (int done = argc <= 4; !done;) MPI_Testall(4, requests, &done, MPI_STATUSES_IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    if (reduce) MPI_Allreduce(MPI_IN_PLACE, halos, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  free(halos);
  MPI_Finalize();
  return 0;
}
