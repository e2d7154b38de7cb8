/* `work SECONDS`: both ranks compute alike in each step, each on a core of its own. Rank 1
 * gives way to whatever else runs there.
 * `read FIFO`: after some steps, rank 1 reads from a FIFO that nobody writes to. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double CpuSeconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void TakeCore(int place) {
  cpu_set_t allowed, one;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  CPU_ZERO(&one);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && place-- == 0) CPU_SET(core, &one);
  }
  sched_setaffinity(0, sizeof(one), &one);
}

int main(int argc, char** argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int reads = strcmp(argv[1], "read") == 0;
  if (!reads) TakeCore(rank);
  if (!reads && rank == 1 && nice(12) < 0) return 1;
  const double start = MPI_Wtime();
  for (int step = 0, more = 1; more; ++step) {
    for (const double end = CpuSeconds() + 0.006; CpuSeconds() < end;) {
    }
    char byte;
    if (reads && rank == 1 && step == 5 && read(open(argv[2], O_RDWR), &byte, 1) < 0) return 1;
    more = reads || step < 30 || MPI_Wtime() - start < atof(argv[2]);
    MPI_Allreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
