// nccl::Comm and nccl::Group with two ranks, in two processes or on one thread.

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "gpu/rig.h"
#include "rankscope/nccl.h"

namespace conformance {
namespace {

namespace nccl = rankscope::nccl;

/// The ranks meet over loopback, unless the environment says otherwise.
void StayOnThisHost() {
  setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/0);
}

std::size_t LargeCount() { return std::size_t{1} << (ThisHost().simulated ? 16 : 24); }

/// Integers on the current GPU, all equal at first.
class Buffer {
 public:
  explicit Buffer(int value) {
    const std::vector<int> values(LargeCount(), value);
    MUST(cudaMalloc(&data_, values.size() * sizeof(int)));
    MUST(cudaMemcpy(data_, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice));
    MUST(cudaDeviceSynchronize());
  }
  void* data() const { return data_; }
  int First() const {
    int value = 0;
    MUST(cudaMemcpy(&value, data_, sizeof(value), cudaMemcpyDeviceToHost));
    return value;
  }

 private:
  void* data_ = nullptr;
};

/// What the two processes share.
struct Meeting {
  std::array<std::atomic<int>, 2> arrivals{};
  ncclUniqueId id;
  std::array<std::int64_t, 2> duration_ns{};
};

class Rank {
 public:
  Rank(Meeting& meeting, int rank, int ordinal)
      : meeting_(meeting), rank_(rank), gpu_(ordinal), in_(rank + 1), out_(0) {}

  void Run(bool may_be_refused) {
    ncclComm_t handle = nullptr;
    if (const ncclResult_t result = Connect(handle, /*blocking=*/true); result != ncclSuccess) {
      const std::string text = std::string("NCCL cannot connect: ") + ncclGetErrorString(result);
      may_be_refused ? Skip(text) : Fail(text);
    }
    nccl::Comm comm(handle, "pair", meeting_.id);
    MUST(AllReduce(comm, 1));
    const Row row = LastRow();
    Holds(out_.First() == 3 && row.Text("status") == "ok", "an all-reduce sums, and gives a row");
    Straggler(comm);
    Group(comm);
    Bandwidth(comm);
    Abort(comm);
    Nonblocking();
  }

 private:
  void Holds(bool holds, const std::string& what) const {
    Expect(holds, "rank " + std::to_string(rank_) + ": " + what);
  }

  void Meet() {
    const int arrivals = ++meeting_.arrivals[rank_];
    Await([&] { return meeting_.arrivals[1 - rank_] >= arrivals; });
  }

  ncclResult_t Connect(ncclComm_t& handle, bool blocking) {
    Meet();
    if (rank_ == 0) MUST(ncclGetUniqueId(&meeting_.id));
    Meet();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    ncclResult_t state = ncclCommInitRankConfig(&handle, 2, meeting_.id, rank_, &config);
    Await([&] {
      return state != ncclInProgress || ncclCommGetAsyncError(handle, &state) != ncclSuccess;
    });
    return state;
  }

  ncclResult_t AllReduce(nccl::Comm& comm, std::size_t count) {
    return comm.AllReduce(in_.data(), out_.data(), count, ncclInt32, ncclSum, gpu_.stream);
  }

  Row LastRow() {
    gpu_.Sync();
    const std::vector<Row> rows = recording_.Rows("collectives");
    if (rows.empty()) Fail("no call became a row");
    return rows.back();
  }

  /// Rank 1 makes its call 200 ms after rank 0. Gives this rank's row.
  Row Staggered(const std::function<void()>& call) {
    Meet();
    if (rank_ == 0) call();
    Meet();
    if (rank_ == 1) {
      SleepNs(200 * kMs);
      call();
    }
    return LastRow();
  }

  void ExpectWaited(const Row& row, const char* what) {
    const std::int64_t ns = row.Int("duration_ns").value_or(-1);
    Observe("rank %d: %s with rank 1 late by 200 ms: %.3f ms", rank_, what,
            static_cast<double>(ns) / kMs);
    if (rank_ == 0) Holds(ns > 150 * kMs, std::string(what) + " includes the wait for the peer");
  }

  void Straggler(nccl::Comm& comm) {
    bool shortest = false;
    for (int attempt = 0; attempt < 3 && !shortest; ++attempt) {  // A busy host can delay either.
      const Row row = Staggered([&] { MUST(AllReduce(comm, 1)); });
      ExpectWaited(row, "an all-reduce");
      meeting_.duration_ns[rank_] = row.Int("duration_ns").value();
      Meet();
      shortest = meeting_.duration_ns[1] + 100 * kMs < meeting_.duration_ns[0];
    }
    if (rank_ == 1) Holds(shortest, "the late rank has the shortest duration");
  }

  void Group(nccl::Comm& comm) {
    const auto exchange = [&] {
      nccl::Group outer;
      {
        const nccl::Group inner;
        MUST(comm.Send(in_.data(), 1024, ncclInt32, 1 - rank_, gpu_.stream));
      }
      MUST(comm.Recv(out_.data(), 1024, ncclInt32, 1 - rank_, gpu_.stream));
      MUST(outer.End());
    };
    exchange();  // The first one connects, and so waits on the host.
    gpu_.Sync();
    const Row row = Staggered(exchange);
    ExpectWaited(row, "a nested group");
    Holds(row.Text("kind") == "group" && row.Int("num_ops") == 2 && out_.First() == 2 - rank_,
          "the group moved its bytes, and is one row of two calls");
  }

  void Bandwidth(nccl::Comm& comm) {
    constexpr std::size_t kCalls = 10;
    MUST(AllReduce(comm, LargeCount()));
    gpu_.Sync();
    Meet();
    const std::int64_t start_ns = NowNs();
    for (std::size_t i = 0; i < kCalls; ++i) MUST(AllReduce(comm, LargeCount()));
    gpu_.Sync();
    const auto host_ns = static_cast<double>(NowNs() - start_ns) / kCalls;
    const std::vector<Row> rows = recording_.Rows("collectives");
    double timed_ns = 0;
    for (std::size_t i = rows.size() - kCalls; i < rows.size(); ++i) {
      timed_ns += static_cast<double>(rows.at(i).Int("duration_ns").value()) / kCalls;
    }
    const auto bytes = static_cast<double>(rows.back().Int("bytes").value());
    Observe(
        "rank %d: all-reduce of %.0f bytes: %.2f GB/s by its rows, %.2f GB/s by the host's "
        "clock, which is what nccl-tests uses",
        rank_, bytes, bytes / timed_ns, bytes / host_ns);
    Holds(timed_ns < 1.01 * host_ns, "the rows add up to no more than the time that passed");
  }

  void Abort(nccl::Comm& comm) {
    if (rank_ == 0) {
      MUST(AllReduce(comm, 1));
      MUST(AllReduce(comm, 1));
      std::vector<Row> pending;
      Await([&] {
        pending = recording_.Rows("pending");
        return pending.size() != 2 || pending[0].Int("started") == 1;
      });
      Holds(pending.size() == 2 && pending[1].Int("started") == 0,
            "with its peer missing, one call shows as started and the next as queued");
      MUST(comm.Abort());
      Holds(LastRow().Text("status") == "aborted", "after an abort they end as `aborted`");
    }
    Meet();
    if (rank_ == 1) MUST(comm.Abort());
  }

  void Nonblocking() {
    ncclComm_t handle = nullptr;
    MUST(Connect(handle, /*blocking=*/false));
    nccl::Comm comm(handle, "nonblocking", meeting_.id);
    const auto call = [&] {
      ncclResult_t state = AllReduce(comm, 1);
      Observe("rank %d: a nonblocking all-reduce returns %d", rank_, state);
      Await([&] { return state != ncclInProgress || comm.GetAsyncError(&state) != ncclSuccess; });
      MUST(state);
    };
    call();
    gpu_.Sync();
    ExpectWaited(Staggered(call), "a nonblocking all-reduce");
    Meet();
  }

  Meeting& meeting_;
  int rank_;
  Gpu gpu_;
  Buffer in_;
  Buffer out_;
  Recording recording_;
};

void TwoProcesses(bool one_gpu) {
  StayOnThisHost();
  auto& meeting = Shared<Meeting>();
  std::array<pid_t, 2> ranks{};
  for (int rank = 0; rank < 2; ++rank) {
    ranks[rank] = Spawn([&] {
      // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
      if (one_gpu) setenv("NCCL_HOSTID", ("rank" + std::to_string(rank)).c_str(), 1);
      Rank(meeting, rank, one_gpu ? 0 : rank).Run(/*may_be_refused=*/one_gpu);
    });
  }
  // In whichever order they end: one that has failed leaves the other waiting.
  for (std::size_t left = ranks.size(); left > 0; --left) {
    const int status = Reap(-1);
    if (status == kSkipped) Skip("a rank was skipped");
    if (status != 0) Fail("a rank ended with status " + std::to_string(status));
  }
}

void OneThread() {
  StayOnThisHost();
  std::vector<Gpu> gpus;
  std::vector<Buffer> buffers;
  for (int rank = 0; rank < 2; ++rank) {
    gpus.emplace_back(rank);
    buffers.emplace_back(rank + 1);
  }
  std::array<ncclComm_t, 2> handles{};
  MUST(ncclCommInitAll(handles.data(), 2, nullptr));
  std::array comms = {nccl::Comm(handles[0], "pair", 1), nccl::Comm(handles[1], "pair", 1)};
  Recording recording;
  for (int round = 0; round < 2; ++round) {
    if (round == 1) gpus[1].Spin(nullptr, 200 * kMs);
    nccl::Group group;
    for (int rank = 0; rank < 2; ++rank) {
      void* data = buffers[rank].data();
      MUST(comms[rank].AllReduce(data, data, 1, ncclInt32, ncclSum, nullptr));
    }
    MUST(group.End());
  }
  for (int rank = 0; rank < 2; ++rank) {
    gpus[rank].Bind();
    Expect(buffers[rank].First() == 6, "two all-reduces on stream 0 sum");
  }
  std::array<Row, 2> last;
  for (const Row& row : recording.Rows("collectives")) last.at(*row.Int("comm_rank")) = row;
  Observe("with GPU 1 late by 200 ms: %ld ns and %ld ns", last[0].Int("duration_ns").value(),
          last[1].Int("duration_ns").value());
  Expect(last[0].Text("device") != last[1].Text("device"), "each rank was timed on its own GPU");
}

}  // namespace

std::vector<Check> NcclChecks() {
  return {
      {"nccl-one-gpu", "Do two ranks work on one GPU, and are their calls timed right?", 1,
       [] { TwoProcesses(/*one_gpu=*/true); }},
      {"nccl-two-gpus", "Are stragglers, groups, bandwidth and aborts right on real links?", 2,
       [] { TwoProcesses(/*one_gpu=*/false); }},
      {"nccl-one-thread", "Can one thread drive and time two GPUs in a group?", 2, OneThread},
  };
}

}  // namespace conformance
