// nccl_job CASE SIZE RANK ID: one rank of a plain NCCL program, on the doubles. RANK `all` drives
// every GPU from this process. Where a case needs a faulty rank, that is rank 1.

#include <cuda.h>
#include <nccl.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

#include "doubles/control.h"

namespace {

constexpr std::int64_t kHourNs = 3'600'000'000'000;

int errors = 0;

struct Rank {
  explicit Rank(int number) : rank(number) {
    errors |= cuInit(0);
    errors |= cuDevicePrimaryCtxRetain(&context, rank);
    errors |= cuCtxSetCurrent(context);
    errors |= cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  }

  void AllReduce(std::size_t count, ncclComm_t on) {
    errors |= ncclAllReduce(in.data(), out.data(), count, ncclFloat32, ncclSum, on, stream);
  }
  void Wait() const { errors |= cuStreamSynchronize(stream); }

  int rank;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  ncclComm_t comm = nullptr;
  std::vector<float> in = std::vector<float>(1 << 14), out = in;
};

void Sleep(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

void EveryCall(Rank& r, int size) {
  float *in = r.in.data(), *out = r.out.data();
  r.AllReduce(100, r.comm);
  errors |= ncclAllGather(in, out, 10, ncclFloat64, r.comm, r.stream);
  errors |= ncclReduceScatter(in, out, 10, ncclInt32, ncclSum, r.comm, r.stream);
  errors |= ncclBroadcast(in, out, 10, ncclUint8, 1, r.comm, r.stream);
  errors |= ncclReduce(in, out, 10, ncclInt64, ncclSum, 2, r.comm, r.stream);
  errors |= ncclGroupStart();
  errors |= ncclSend(in, 7, ncclBfloat16, (r.rank + 1) % size, r.comm, r.stream);
  errors |= ncclRecv(out, 7, ncclBfloat16, (r.rank + size - 1) % size, r.comm, r.stream);
  errors |= ncclGroupEnd();

  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  errors |= cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  r.AllReduce(200, r.comm);
  errors |= cuStreamEndCapture(r.stream, &graph);
  errors |= cuGraphInstantiateWithFlags(&replay, graph, 0);
  for (int i = 0; i < 3; ++i) errors |= cuGraphLaunch(replay, r.stream);
  r.Wait();
  errors |= cuGraphExecDestroy(replay);
  errors |= cuGraphDestroy(graph);

  ncclComm_t backwards = nullptr;
  errors |=
      ncclCommSplit(r.comm, r.rank == 1 ? NCCL_SPLIT_NOCOLOR : 0, -r.rank, &backwards, nullptr);
  if (backwards != nullptr) r.AllReduce(300, backwards);
  r.Wait();
  errors |= ncclCommDestroy(backwards);
}

/// The third call hangs, or would with RANKSCOPE_DOUBLE_STUCK.
void Hang(Rank& r, std::string_view how) {
  for (int call = 1; call <= 4; ++call) {
    if (call == 3 && r.rank == 1) {
      if (how == "never" || how == "abort") Sleep(3'600'000);
      if (how == "queued") rankscope::doubles::Launch(r.stream, kHourNs);
    }
    r.AllReduce(100, r.comm);
    if (call == 3 && how == "abort") {
      Sleep(1200);
      errors |= ncclCommAbort(r.comm);
      std::exit(errors);
    }
    if (call != 3) r.Wait();
  }
}

void Steps(Rank& r, bool late) {
  for (int step = 0; step < 40; ++step) {
    Sleep(late && r.rank == 1 ? 50 : 5);
    r.AllReduce(r.in.size(), r.comm);
    r.Wait();
  }
}

int DriveAll(int size) {
  std::vector<Rank> ranks;
  ranks.reserve(size);
  std::vector<ncclComm_t> comms(size), backwards(size);
  for (int rank = 0; rank < size; ++rank) ranks.emplace_back(rank);
  errors |= ncclCommInitAll(comms.data(), size, nullptr);
  const auto together = [&](auto call) {
    errors |= ncclGroupStart();
    for (Rank& r : ranks) call(r);
    errors |= ncclGroupEnd();
  };
  together([&](Rank& r) { r.AllReduce(100, comms[r.rank]); });
  together([&](Rank& r) {
    errors |= ncclCommSplit(comms[r.rank], r.rank / 2, -r.rank, &backwards[r.rank], nullptr);
  });
  together([&](Rank& r) { r.AllReduce(100, backwards[r.rank]); });
  for (const Rank& r : ranks) r.Wait();
  return errors;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const std::string_view name = argv[1];
  const int size = std::atoi(argv[2]);
  if (std::string_view(argv[3]) == "all") return DriveAll(size);
  Rank r(std::atoi(argv[3]));
  ncclUniqueId id = {};
  std::string_view(argv[4]).copy(id.internal, sizeof(id.internal));
  errors |= ncclCommInitRank(&r.comm, size, id, r.rank);
  if (name == "every") {
    EveryCall(r, size);
  } else if (name == "steps" || name == "late") {
    Steps(r, name == "late");
  } else {
    Hang(r, name);
  }
  return errors | ncclCommDestroy(r.comm);
}
