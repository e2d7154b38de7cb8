/* Sums in a loop until rank 2 fails.  failing segv|exit|abort */

#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { kFaulty = 2, kFaultyStep = 20 };

int main(int argc, char** argv) {
  const struct rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0;; ++step) {
    double sum = 1;
    usleep(1000);
    if (rank == kFaulty && step == kFaultyStep) {
      if (strcmp(argv[1], "segv") == 0) raise(SIGSEGV);
      if (strcmp(argv[1], "exit") == 0) exit(1);
      MPI_Abort(MPI_COMM_WORLD, 3);
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
}
