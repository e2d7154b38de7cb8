/* Rank 0 deals tasks, and takes results from any source.  work_queue FAULT DYNAMIC
 * FAULT is `none`, or `slow` or `hung` for rank 2. A task's number is its tag. If DYNAMIC is 1 a
 * worker gets a task as soon as it is done, and else when all are. Work is sleep. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kTasks = 120, kStop = kTasks, kWorkUs = 15000, kFaulty = 2 };

static int dealt = 0, outstanding = 0;

static void Deal(int worker) {
  const int task = dealt < kTasks ? dealt++ : kStop;
  outstanding += task != kStop;
  MPI_Send(&task, 1, MPI_INT, worker, task, MPI_COMM_WORLD);
}

static void Master(int size, int dynamic) {
  for (int worker = 1; worker < size; ++worker) Deal(worker);
  while (outstanding > 0) {
    int result;
    MPI_Status status;
    MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    --outstanding;
    if (dynamic) {
      Deal(status.MPI_SOURCE);
    } else if (outstanding == 0) {
      for (int worker = 1; worker < size; ++worker) Deal(worker);
    }
  }
}

static void Worker(const char* fault) {
  for (int done = 0;; ++done) {
    int task;
    MPI_Recv(&task, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (task == kStop) return;
    if (done == 3 && strcmp(fault, "hung") == 0) sleep(600);
    usleep(strcmp(fault, "slow") == 0 ? 3 * kWorkUs : kWorkUs);
    MPI_Send(&task, 1, MPI_INT, 0, task, MPI_COMM_WORLD);
  }
}

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == 0) {
    Master(size, atoi(argv[2]));
  } else {
    Worker(rank == kFaulty ? argv[1] : "none");
  }
  MPI_Finalize();
  return 0;
}
