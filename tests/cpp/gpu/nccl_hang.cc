// nccl_hang CASE RANK ID: one of three ranks on the doubles, which record as the environment says.
// Rank 1 holds up the others, in the way that CASE names, until its stdin ends.

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <string_view>

#include "rankscope/nccl.h"
#include "rankscope/rankscope.h"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const int rank = argv[2][0] - '0';
  const auto late_for = [&](std::string_view place) {
    if (rank != 1 || place != argv[1]) return;
    while (std::getchar() != EOF) {
    }
  };
  const auto load_before = [&](std::string_view place) {
    RANKSCOPE_SCOPE("load");
    late_for(place);
  };
  int errors = cuInit(0);
  CUcontext context = nullptr;
  errors |= cuDevicePrimaryCtxRetain(&context, rank);
  errors |= cuCtxSetCurrent(context);
  ncclUniqueId id = {};
  std::string_view(argv[3]).copy(id.internal, sizeof(id.internal));

  load_before("init");
  rankscope::nccl::Comm world("world", 3, id, rank, {0, 1, 2});
  if (world.InitRank() != ncclSuccess) return 1;

  load_before("split");
  ncclComm_t handle = nullptr;
  std::uint64_t child_id = 0;
  errors |= world.Split(0, rank, &handle, &child_id);
  rankscope::nccl::Comm child(handle, "child", child_id);

  int value = 1;
  rankscope::nccl::HeldGroup group;
  errors |= group.Start();
  errors |= child.AllReduce(&value, &value, 1, ncclInt32, ncclSum, nullptr);
  late_for("group");
  errors |= group.End();
  errors |= cuStreamSynchronize(nullptr);
  errors |= ncclCommDestroy(child.get()) | ncclCommDestroy(world.get());
  return errors == 0 && value == 3 ? 0 : 1;
}
