// bench_mpi_calls BURSTS: on one rank, what each call costs through MPI_, where it is captured,
// over the same call through PMPI_, where it is not. The results are nanoseconds for each call of
// MPI.

#include <mpi.h>

#include <array>
#include <cstdlib>

#include "bench/recording/bursts.h"

// A macro, so that both forms of a case are one text.
#define RANKSCOPE_ALL_REDUCE(P) P##Allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD)
#define RANKSCOPE_BLOCKING(P)                         \
  P##Send(&out, 1, MPI_DOUBLE, 0, 3, MPI_COMM_WORLD); \
  P##Recv(&in, 1, MPI_DOUBLE, 0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
#define RANKSCOPE_POSTED(P)                                          \
  P##Irecv(&in, 1, MPI_DOUBLE, 0, 3, MPI_COMM_WORLD, &requests[0]);  \
  P##Isend(&out, 1, MPI_DOUBLE, 0, 3, MPI_COMM_WORLD, &requests[1]); \
  P##Waitall(2, requests.data(), MPI_STATUSES_IGNORE)

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int bursts = std::atoi(argv[1]);
  double out = 1, in = 0;
  std::array<MPI_Request, 2> requests{};
  const auto measure = [&](const char* name, int calls, auto captured, auto bare) {
    const bench::Cost with = bench::Bursts(bursts, captured);
    const bench::Cost without = bench::Bursts(bursts, bare);
    std::printf("%s %g %g %g\n", name, with.ns / calls, without.ns / calls, with.floor_ns);
  };
  measure(
      "all_reduce", 1, [&] { RANKSCOPE_ALL_REDUCE(MPI_); }, [&] { RANKSCOPE_ALL_REDUCE(PMPI_); });
  measure(
      "blocking", 2, [&] { RANKSCOPE_BLOCKING(MPI_); }, [&] { RANKSCOPE_BLOCKING(PMPI_); });
  measure(
      "posted", 3, [&] { RANKSCOPE_POSTED(MPI_); }, [&] { RANKSCOPE_POSTED(PMPI_); });
  MPI_Finalize();
}
