// An all-reduce over all of this host's GPUs:  rankscope run -- build/bin/example_nccl

#include <cuda_runtime_api.h>
#include <rankscope/nccl.h>
#include <rankscope/rankscope.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define CHECK(call) Check((call) == 0, #call)

static void Check(bool ok, const char* call) {
  if (ok) return;
  std::fprintf(stderr, "failed: %s\n", call);
  std::exit(1);
}

static void RunRank(int rank, int ranks, const ncclUniqueId& id) {
  rankscope::Context context;
  context.rank = rank;
  const rankscope::ContextScope tags(context);

  constexpr std::size_t kCount = 1 << 18;
  ncclComm_t handle = nullptr;
  cudaStream_t stream = nullptr;
  void* data = nullptr;
  CHECK(cudaSetDevice(rank));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&data, kCount * sizeof(float)));
  CHECK(cudaMemsetAsync(data, 0, kCount * sizeof(float), stream));
  CHECK(ncclCommInitRank(&handle, ranks, id, rank));

  // NCCL's arguments and results. Events time each call on the stream, and nothing waits for them.
  rankscope::nccl::Comm comm(handle, "dp", id);
  for (int step = 0; step < 10; ++step) {
    CHECK(comm.AllReduce(data, data, kCount, ncclFloat, ncclSum, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  CHECK(ncclCommDestroy(handle));
}

int main() {
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  int gpus = 0;
  Check(cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0, "this example needs an NVIDIA GPU");
  ncclUniqueId id;
  CHECK(ncclGetUniqueId(&id));
  std::vector<std::thread> threads(gpus);
  for (int rank = 0; rank < gpus; ++rank) threads[rank] = std::thread(RunRank, rank, gpus, id);
  for (std::thread& thread : threads) thread.join();
}
