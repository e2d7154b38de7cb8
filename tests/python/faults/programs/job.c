// An MPI job that follows its scripts, and knows nothing of rankscope.
//
//   job SCRIPTS REPLICAS
//
// Each rank prints when it ended its first step and its last.

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kMostPosted = 8 };

static long Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void Sleep(long ns) {
  const struct timespec time = {ns / 1000000000L, ns % 1000000000L};
  nanosleep(&time, NULL);
}

// Open MPI calls this while it waits. Ranks that only yield still fill every core.
int sched_yield(void) {
  Sleep(50000);
  return 0;
}

// A reduction that takes as long as its operand says, which is how a call is made slow.
static void Dawdle(void* in, void* in_out, int* count, MPI_Datatype* type) { Sleep(*(long*)in); }

static int Rounds(MPI_Comm comm) {
  int size = 0, rounds = 1;
  MPI_Comm_size(comm, &size);
  while (1 << rounds < size) ++rounds;
  return rounds;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm stage;
  MPI_Comm_split(MPI_COMM_WORLD, rank / atoi(argv[2]), rank, &stage);
  MPI_Op dawdle;
  MPI_Op_create(Dawdle, 1, &dawdle);
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", argv[1], rank);
  FILE* script = fopen(path, "r");
  if (script == NULL) MPI_Abort(MPI_COMM_WORLD, 1);

  MPI_Request requests[kMostPosted];
  long buffers[kMostPosted];
  int posted = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  long warm = 0;
  int steps = 0;
  char action[32], word[32];
  for (long ns = 0; fscanf(script, "%31s %31s %ld", action, word, &ns) == 3;) {
    MPI_Comm comm = strcmp(word, "stage") == 0 ? stage : MPI_COMM_WORLD;
    long* buffer = &buffers[posted];
    *buffer = ns / Rounds(comm);
    if (strcmp(action, "step") == 0) {
      if (++steps == 2) warm = Now();
    } else if (strcmp(action, "work") == 0) {
      Sleep(ns);
    } else if (strcmp(action, "all_reduce") == 0) {
      MPI_Allreduce(MPI_IN_PLACE, buffer, 1, MPI_LONG, dawdle, comm);
    } else if (strcmp(action, "post_all_reduce") == 0) {
      MPI_Iallreduce(MPI_IN_PLACE, buffer, 1, MPI_LONG, dawdle, comm, &requests[posted++]);
    } else if (strcmp(action, "send") == 0) {
      MPI_Send(buffer, 1, MPI_LONG, atoi(word), 0, comm);
    } else if (strcmp(action, "recv") == 0) {
      MPI_Recv(buffer, 1, MPI_LONG, atoi(word), 0, comm, MPI_STATUS_IGNORE);
    } else if (strcmp(action, "post_send") == 0) {
      MPI_Isend(buffer, 1, MPI_LONG, atoi(word), 0, comm, &requests[posted++]);
    } else if (strcmp(action, "post_recv") == 0) {
      MPI_Irecv(buffer, 1, MPI_LONG, atoi(word), 0, comm, &requests[posted++]);
    } else if (strcmp(action, "wait") == 0) {
      MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
      posted = 0;
    }
  }
  printf("%ld %ld\n", warm, Now());
  fclose(script);
  MPI_Finalize();
  return 0;
}
