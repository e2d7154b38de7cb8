/* Makes each kind of MPI call on 4 ranks, and checks every result. A message's tag says which case
 * it belongs to. It knows nothing of rankscope. */

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                        \
  if (!(condition)) {                                           \
    fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
    MPI_Abort(MPI_COMM_WORLD, 1);                               \
  }

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { kLateUs = 200000 };

static int rank, left, right;

/* The blocking form, and then the one that gives a request. */
#define BOTH(Blocking, Posted, expected, ...) \
  MPI_##Blocking(__VA_ARGS__);                \
  CHECK(expected);                            \
  for (int i = 0; i < 8; ++i) in[i] = 0;      \
  MPI_##Posted(__VA_ARGS__, &request);        \
  MPI_Wait(&request, IGNORE);                 \
  CHECK(expected)

static void Collectives(void) {
  const int out[8] = {rank, rank, rank, rank, rank, rank, rank, rank};
  const int ones[4] = {1, 1, 1, 1}, places[4] = {0, 1, 2, 3}, bytes[4] = {0, 4, 8, 12};
  const MPI_Datatype types[4] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT}, none = MPI_DATATYPE_NULL;
  int in[8], shared = rank, periodic = 1, size = 4;
  MPI_Request request;
  MPI_Comm all, ring;
  MPI_Comm_dup(WORLD, &all);
  BOTH(Barrier, Ibarrier, 1, all);
  BOTH(Bcast, Ibcast, shared == 2, &shared, 1, MPI_INT, 2, all);
  BOTH(Reduce, Ireduce, rank != 1 || in[1] == 6, out, in, 2, MPI_INT, MPI_SUM, 1, all);
  BOTH(Allreduce, Iallreduce, in[2] == 6, out, in, 3, MPI_INT, MPI_SUM, all);
  BOTH(Scan, Iscan, in[0] == rank, out, in, 1, MPI_INT, MPI_MAX, all);
  BOTH(Exscan, Iexscan, rank == 0 || in[0] == rank - 1, out, in, 1, MPI_INT, MPI_MAX, all);
  BOTH(Reduce_scatter, Ireduce_scatter, in[0] == 6, out, in, ones, MPI_INT, MPI_SUM, all);
  BOTH(Reduce_scatter_block, Ireduce_scatter_block, in[1] == 6, out, in, 2, MPI_INT, MPI_SUM, all);
  /* Away from the root, MPI ignores one of the two types. */
  const MPI_Datatype at_root = rank == 0 ? MPI_INT : none;
  BOTH(Gather, Igather, rank != 0 || in[3] == 3, out, 1, MPI_INT, in, 1, at_root, 0, all);
  BOTH(Gatherv, Igatherv, rank != 0 || in[3] == 3, out, 1, MPI_INT, in, rank == 0 ? ones : NULL,
       places, at_root, 0, all);
  BOTH(Scatter, Iscatter, in[0] == rank, places, 1, at_root, in, 1, MPI_INT, 0, all);
  BOTH(Scatterv, Iscatterv, in[0] == rank, places, rank == 0 ? ones : NULL, places, at_root, in, 1,
       MPI_INT, 0, all);
  BOTH(Allgather, Iallgather, in[7] == 3, out, 2, MPI_INT, in, 2, MPI_INT, all);
  BOTH(Allgatherv, Iallgatherv, in[3] == 3, out, 1, MPI_INT, in, ones, places, MPI_INT, all);
  BOTH(Alltoall, Ialltoall, in[3] == 3, out, 1, MPI_INT, in, 1, MPI_INT, all);
  BOTH(Alltoallv, Ialltoallv, 1, MPI_IN_PLACE, NULL, NULL, none, in, ones, places, MPI_INT, all);
  BOTH(Alltoallw, Ialltoallw, in[3] == 3, out, ones, bytes, types, in, ones, bytes, types, all);
  MPI_Comm_free(&all);

  const MPI_Aint far[2] = {0, 4};
  MPI_Cart_create(WORLD, 1, &size, &periodic, 0, &ring);
  BOTH(Neighbor_allgather, Ineighbor_allgather, in[1] == right, out, 1, MPI_INT, in, 1, MPI_INT,
       ring);
  BOTH(Neighbor_allgatherv, Ineighbor_allgatherv, in[1] == right, out, 1, MPI_INT, in, ones, places,
       MPI_INT, ring);
  BOTH(Neighbor_alltoall, Ineighbor_alltoall, in[1] == right, out, 1, MPI_INT, in, 1, MPI_INT,
       ring);
  BOTH(Neighbor_alltoallv, Ineighbor_alltoallv, in[1] == right, out, ones, places, MPI_INT, in,
       ones, places, MPI_INT, ring);
  BOTH(Neighbor_alltoallw, Ineighbor_alltoallw, in[1] == right, out, ones, far, types, in, ones,
       far, types, ring);
  MPI_Comm_free(&ring);
}

/* One message from each rank to the next in each mode, with the tags 1 to 12. */
static void Modes(void) {
  static char buffer[4096];
  int in[12][4];
  MPI_Request receives[12], sends[8];
  MPI_Buffer_attach(buffer, sizeof(buffer));
  for (int i = 0; i < 12; ++i) MPI_Irecv(in[i], 4, MPI_INT, left, i + 1, WORLD, receives + i);
  MPI_Barrier(WORLD);
  MPI_Send(&rank, 1, MPI_INT, right, 1, WORLD);
  MPI_Bsend(&rank, 1, MPI_INT, right, 2, WORLD);
  MPI_Ssend(&rank, 1, MPI_INT, right, 3, WORLD);
  MPI_Rsend(&rank, 1, MPI_INT, right, 4, WORLD);
  MPI_Isend(&rank, 1, MPI_INT, right, 5, WORLD, sends);
  MPI_Ibsend(&rank, 1, MPI_INT, right, 6, WORLD, sends + 1);
  MPI_Issend(&rank, 1, MPI_INT, right, 7, WORLD, sends + 2);
  MPI_Irsend(&rank, 1, MPI_INT, right, 8, WORLD, sends + 3);
  MPI_Send_init(&rank, 1, MPI_INT, right, 9, WORLD, sends + 4);
  MPI_Bsend_init(&rank, 1, MPI_INT, right, 10, WORLD, sends + 5);
  MPI_Ssend_init(&rank, 1, MPI_INT, right, 11, WORLD, sends + 6);
  MPI_Rsend_init(&rank, 1, MPI_INT, right, 12, WORLD, sends + 7);
  MPI_Startall(4, sends + 4);
  MPI_Waitall(8, sends, MPI_STATUSES_IGNORE);
  MPI_Waitall(12, receives, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 12; ++i) CHECK(in[i][0] == left);
  for (int i = 4; i < 8; ++i) MPI_Request_free(sends + i);
}

static void Exchanges(void) {
  int in = -1, both = rank, cancelled = 0;
  MPI_Status status;
  MPI_Request pair[2], many[200];
  MPI_Sendrecv(&rank, 1, MPI_INT, right, 20, &in, 1, MPI_INT, MPI_ANY_SOURCE, 20, WORLD, &status);
  CHECK(in == left && status.MPI_SOURCE == left);
  MPI_Sendrecv_replace(&both, 1, MPI_INT, right, 21, left, MPI_ANY_TAG, WORLD, IGNORE);
  CHECK(both == left);
  MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 22, &in, 1, MPI_INT, MPI_PROC_NULL, 22, WORLD,
               IGNORE);

  MPI_Recv_init(&in, 1, MPI_INT, MPI_ANY_SOURCE, 23, WORLD, pair);
  MPI_Send_init(&rank, 1, MPI_INT, right, 23, WORLD, pair + 1);
  for (int round = 0; round < 3; ++round) {
    MPI_Start(pair);
    MPI_Start(pair + 1);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
  }
  MPI_Wait(pair, IGNORE); /* It is not active. */
  MPI_Request_free(pair);
  MPI_Request_free(pair + 1);

  MPI_Irecv(&in, 1, MPI_INT, left, 24, WORLD, pair);
  MPI_Cancel(pair);
  MPI_Wait(pair, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(cancelled);
  MPI_Barrier(WORLD);
  MPI_Isend(&rank, 1, MPI_INT, right, 24, WORLD, pair);
  MPI_Request_free(pair);
  MPI_Recv(&in, 1, MPI_INT, left, 24, WORLD, IGNORE);

  int got[100]; /* Received in another order than sent. */
  for (int i = 0; i < 100; ++i) MPI_Irecv(got + i, 1, MPI_INT, left, 26 - i / 50, WORLD, many + i);
  for (int i = 0; i < 100; ++i)
    MPI_Isend(&rank, 1, MPI_INT, right, 25 + i % 2, WORLD, many + 100 + i);
  MPI_Waitall(200, many, MPI_STATUSES_IGNORE);
}

static void Compute(void) {
  for (const clock_t until = clock() + CLOCKS_PER_SEC / 500; clock() < until;) continue;
}

/* Rank 1 sends late, and rank 0 waits in each way, with the tags 30 to 44. */
static void Waits(void) {
  MPI_Comm pair;
  MPI_Comm_split(WORLD, rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
  for (int tag = 30; rank < 2 && tag <= 44; ++tag) {
    int in = -1, done = 0, index = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;
    MPI_Status status;
    if (rank == 1) {
      MPI_Recv(NULL, 0, MPI_INT, 0, 29, pair, IGNORE);
      usleep(kLateUs);
      MPI_Send(&rank, 1, MPI_INT, 0, tag, pair);
      continue;
    }
    if (tag <= 40) MPI_Irecv(&in, 1, MPI_INT, 1, tag, pair, &request);
    MPI_Send(NULL, 0, MPI_INT, 1, 29, pair);
    if (tag == 30) MPI_Wait(&request, IGNORE);
    if (tag == 31) MPI_Waitany(1, &request, &index, IGNORE);
    if (tag == 32) MPI_Waitsome(1, &request, &done, &index, MPI_STATUSES_IGNORE);
    while (tag == 33 && !done) MPI_Test(&request, &done, IGNORE);
    while (tag == 34 && !done) MPI_Testany(1, &request, &index, &done, IGNORE);
    while (tag == 35 && !done) MPI_Testall(1, &request, &done, MPI_STATUSES_IGNORE);
    while (tag == 36 && !done) MPI_Testsome(1, &request, &done, &index, MPI_STATUSES_IGNORE);
    while (tag == 37 && !done) MPI_Request_get_status(request, &done, IGNORE);
    while (tag == 38 && !done) usleep(1000), MPI_Test(&request, &done, IGNORE);
    while (tag == 39 && !done) Compute(), MPI_Test(&request, &done, IGNORE);
    while (tag == 40 && !done) usleep(3 * kLateUs), done = 1;
    if (tag == 41) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, pair, &status);
    while (tag == 42 && !done) MPI_Iprobe(1, tag, pair, &done, &status);
    if (tag == 41 || tag == 42)
      MPI_Recv(&in, 1, MPI_INT, status.MPI_SOURCE, status.MPI_TAG, pair, IGNORE);
    if (tag == 43) MPI_Mprobe(1, tag, pair, &message, IGNORE);
    if (tag == 43) MPI_Mrecv(&in, 1, MPI_INT, &message, IGNORE);
    while (tag == 44 && !done) MPI_Improbe(1, tag, pair, &done, &message, IGNORE);
    if (tag == 44) MPI_Imrecv(&in, 1, MPI_INT, &message, &request);
    MPI_Wait(&request, IGNORE);
    CHECK(in == 1);
  }
  int found = 0; /* A probe for what never comes is no call. */
  MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, IGNORE);
  MPI_Request idle;
  MPI_Ibarrier(WORLD, &idle);
  while (!found) usleep(2000), MPI_Test(&idle, &found, IGNORE);
}

/* A barrier on each. */
static void Communicators(void) {
  const int grid[2] = {2, 2}, open[2] = {0, 0}, row[2] = {0, 1}, odd[2] = {3, 1}, one = 1;
  const int index[4] = {1, 2, 3, 4}, edges[4] = {1, 2, 3, 0};
  MPI_Comm made[12], between;
  MPI_Group all, some;
  MPI_Request request;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 2, odd, &some);
  MPI_Comm_split(WORLD, rank % 2, -rank, made);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, made + 1);
  MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, made + 2);
  MPI_Comm_idup(WORLD, made + 3, &request);
  MPI_Wait(&request, IGNORE);
  MPI_Comm_create(WORLD, some, made + 4);
  made[5] = MPI_COMM_NULL;
  if (rank % 2 == 1) MPI_Comm_create_group(WORLD, some, 5, made + 5);
  MPI_Cart_create(WORLD, 2, grid, open, 0, made + 6);
  MPI_Cart_sub(made[6], row, made + 7);
  MPI_Graph_create(WORLD, 4, index, edges, 0, made + 8);
  MPI_Dist_graph_create(WORLD, 1, &rank, &one, &right, &one, MPI_INFO_NULL, 0, made + 9);
  MPI_Dist_graph_create_adjacent(WORLD, 1, &left, &one, 1, &right, &one, MPI_INFO_NULL, 0,
                                 made + 10);
  MPI_Intercomm_create(made[0], 0, WORLD, rank % 2 == 0 ? 3 : 2, 98, &between);
  MPI_Barrier(between);
  MPI_Intercomm_merge(between, rank % 2, made + 11);
  for (int i = 0; i < 12; ++i) {
    if (made[i] == MPI_COMM_NULL) continue;
    MPI_Barrier(made[i]);
    MPI_Comm_free(made + i);
  }
}

static void* Thread(void* argument) {
  const int tag = 50 + (int)(size_t)argument;
  for (int round = 0; round < 100; ++round) {
    int in = -1;
    MPI_Request pair[2];
    MPI_Irecv(&in, 1, MPI_INT, left, tag, WORLD, pair);
    MPI_Isend(&round, 1, MPI_INT, right, tag, WORLD, pair + 1);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    CHECK(in == round);
  }
  return NULL;
}

static void* Finish(void* request) {
  MPI_Wait(request, IGNORE);
  return NULL;
}

static void Threads(void) {
  pthread_t threads[4];
  MPI_Request request;
  int in = -1;
  MPI_Irecv(&in, 1, MPI_INT, left, 53, WORLD, &request);
  for (size_t i = 0; i < 3; ++i) pthread_create(threads + i, NULL, Thread, (void*)i);
  pthread_create(threads + 3, NULL, Finish, &request);
  MPI_Send(&rank, 1, MPI_INT, right, 53, WORLD);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  CHECK(in == left);
}

/* The world's errors are fatal, and these must not become the world's. */
static void Errors(void) {
  MPI_Comm lenient;
  MPI_Comm_dup(MPI_COMM_SELF, &lenient);
  MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
  CHECK(MPI_Send(&rank, 1, MPI_INT, 77, 60, lenient) != MPI_SUCCESS);
  CHECK(MPI_Send(&rank, 1, MPI_DATATYPE_NULL, 0, 60, lenient) != MPI_SUCCESS);
  MPI_Comm_free(&lenient);
}

int main(int argc, char** argv) {
  int threads = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threads);
  CHECK(threads == MPI_THREAD_MULTIPLE);
  MPI_Comm_rank(WORLD, &rank);
  left = (rank + 3) % 4;
  right = (rank + 1) % 4;
  Collectives();
  Modes();
  Exchanges();
  Waits();
  Communicators();
  Threads();
  Errors();
  MPI_Finalize();
  return 0;
}
