#include "nccl_transport.h"

#include <cuda_runtime_api.h>
#include <rankscope/cuda.h>
#include <rankscope/nccl.h>

#include <cstring>
#include <stdexcept>

namespace reshard {
namespace {

void Check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(result));
}

void Check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(std::string(call) + ": " + ncclGetErrorString(result));
}

ncclComm_t Connect(const ncclUniqueId& id, int rank, int ranks, int gpu) {
  Check(cudaSetDevice(gpu), "cudaSetDevice");
  ncclComm_t comm = nullptr;
  Check(ncclCommInitRank(&comm, ranks, id, rank), "ncclCommInitRank");
  return comm;
}

/// Everything is freed in Unload. After an error nothing is: the process is about to end, and
/// freeing would wait for peers that may be gone.
class NcclTransport : public Transport {
 public:
  NcclTransport(const ncclUniqueId& id, int rank, int ranks, int gpu)
      : world_(Connect(id, rank, ranks, gpu), "world", id, AllRanks(ranks)) {
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    Check(cudaMalloc(&sum_, sizeof(std::uint64_t)), "cudaMalloc");
  }

  void Load(std::vector<std::uint8_t> memory) override {
    host_ = std::move(memory);
    Check(cudaMalloc(&device_, host_.size()), "cudaMalloc");
    Move(device_, host_.data(), host_.size(), cudaMemcpyHostToDevice);
    Synchronize();
  }

  std::vector<std::uint8_t> Unload() override {
    Move(host_.data(), device_, host_.size(), cudaMemcpyDeviceToHost);
    Synchronize();
    Check(ncclCommDestroy(world_.get()), "ncclCommDestroy");
    Check(cudaFree(device_), "cudaFree");
    Check(cudaFree(sum_), "cudaFree");
    Check(cudaStreamDestroy(stream_), "cudaStreamDestroy");
    return std::move(host_);
  }

  void RunCopies(rankscope::Name name, const std::vector<Copy>& copies) override {
    const rankscope::cuda::ScopedTimer timer(name, stream_);
    for (const Copy& copy : copies) {
      Check(cudaMemcpy2DAsync(At(copy.to), copy.to_pitch, At(copy.from), copy.from_pitch,
                              copy.width, copy.height, cudaMemcpyDeviceToDevice, stream_),
            "cudaMemcpy2DAsync");
    }
  }

  void Exchange(const Step& step) override {
    rankscope::nccl::Group group;
    for (const Message& send : step.sends) {
      const rankscope::ContextScope tags(OriginOf(send));
      Check(world_.Send(At(send.offset), send.bytes, ncclUint8, send.peer, stream_), "ncclSend");
    }
    for (const Message& recv : step.receives) {
      const rankscope::ContextScope tags(OriginOf(recv));
      Check(world_.Recv(At(recv.offset), recv.bytes, ncclUint8, recv.peer, stream_), "ncclRecv");
    }
    Check(group.End(), "ncclGroupEnd");
  }

  std::uint64_t AllReduce(std::uint64_t value) override {
    Move(sum_, &value, sizeof value, cudaMemcpyHostToDevice);
    Check(world_.AllReduce(sum_, sum_, 1, ncclUint64, ncclSum, stream_), "ncclAllReduce");
    const auto wait = stream_wait_.Measure();
    Move(&value, sum_, sizeof value, cudaMemcpyDeviceToHost);
    Synchronize();
    return value;
  }

 private:
  void* At(std::uint64_t offset) const { return static_cast<char*>(device_) + offset; }

  void Move(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
    Check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "cudaMemcpyAsync");
  }

  void Synchronize() { Check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize"); }

  rankscope::nccl::Comm world_;
  rankscope::WaitCounter stream_wait_{"stream"};
  cudaStream_t stream_ = nullptr;
  void* device_ = nullptr;
  void* sum_ = nullptr;
  std::vector<std::uint8_t> host_;
};

}  // namespace

std::string WhyNotNccl(int ranks) {
  int gpus = 0;
  const cudaError_t result = cudaGetDeviceCount(&gpus);
  if (result == cudaErrorInsufficientDriver || result == cudaErrorStubLibrary) {
    return "no NVIDIA driver, or one too old for this CUDA";
  }
  if (result != cudaSuccess && result != cudaErrorNoDevice) return cudaGetErrorString(result);
  if (gpus >= ranks) return "";
  return "NCCL needs " + std::to_string(ranks) + " GPUs, and this host has " + std::to_string(gpus);
}

std::string MakeNcclId() {
  ncclUniqueId id;
  Check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<Transport> JoinNccl(const std::string& id, int rank, int ranks, int gpu) {
  RANKSCOPE_SCOPE("connect");
  ncclUniqueId unique_id;
  std::memcpy(unique_id.internal, id.data(), sizeof unique_id.internal);
  return std::make_unique<NcclTransport>(unique_id, rank, ranks, gpu);
}

}  // namespace reshard
