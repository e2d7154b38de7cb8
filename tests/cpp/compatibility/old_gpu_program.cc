// Uses all of the frozen interface that crosses into librankscope_cuda and librankscope_nccl, on
// the doubles. It records as the environment says.

#include <cuda.h>
#include <rankscope/cuda.h>
#include <rankscope/nccl.h>
#include <rankscope/recorder.h>

#include "check.h"

#define CHECK_OK(call) CHECK((call) == 0)

int main() {
  using namespace rankscope;
  constexpr std::chrono::seconds kPatience{30};
  Recorder recorder(Config::FromEnv());
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CHECK_OK(cuInit(0));
  CHECK_OK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK_OK(cuCtxSetCurrent(context));
  CHECK_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  ncclUniqueId id;
  ncclComm_t handle = nullptr;
  CHECK_OK(ncclGetUniqueId(&id));
  CHECK_OK(ncclCommInitRank(&handle, 1, id, 0));

  FENCED(first, nccl::Comm(handle, "unused", 7));
  FENCED(second, nccl::Comm(handle, "dp", id, {2}));
  *first = std::move(*second);
  FENCED(comm, nccl::Comm(std::move(*first)));
  CHECK(comm->get() == handle && comm->communicator().size() == 1);
  {
    FENCED(timer, cuda::ScopedTimer("kernel", stream));
    timer->Fail();
  }
  {
    FENCED(timer, cuda::CollectiveTimer(comm->communicator(), CollectiveKind::kBarrier, 4, stream));
  }

  const int in = 9;
  int out = 0;
  CHECK_OK(comm->AllReduce(&in, &out, 1, ncclInt32, ncclSum, stream));
  CHECK_OK(comm->AllGather(&in, &out, 1, ncclInt32, stream));
  CHECK_OK(comm->ReduceScatter(&in, &out, 1, ncclInt32, ncclSum, stream));
  CHECK_OK(comm->Broadcast(&in, &out, 1, ncclInt32, 0, stream));
  CHECK_OK(comm->Bcast(&out, 1, ncclInt32, 0, stream));
  CHECK_OK(comm->Reduce(&in, &out, 1, ncclInt32, ncclSum, 0, stream));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  CHECK_OK(comm->AlltoAll(&in, &out, 1, ncclInt32, stream));
  CHECK_OK(comm->Gather(&in, &out, 1, ncclInt32, 0, stream));
  CHECK_OK(comm->Scatter(&in, &out, 1, ncclInt32, 0, stream));
#endif
  {
    FENCED(group, nccl::Group());
    CHECK_OK(comm->Send(&in, 1, ncclInt32, 0, stream));
    CHECK_OK(comm->Recv(&out, 1, ncclInt32, 0, stream));
    CHECK_OK(group->End());
  }
  CHECK_OK(cuStreamSynchronize(stream));
  CHECK(out == in && recorder.Flush(kPatience));
  {
    FENCED(pause, cuda::PollingPause(kPatience));
    CHECK(pause->quiet());
  }
  ncclResult_t state = ncclInternalError;
  CHECK_OK(comm->GetAsyncError(&state));
  CHECK_OK(state);
  CHECK_OK(comm->Abort());
  CHECK(cuda::ReleaseDevice(0, kPatience));
}
