// One of each thing that RANKSCOPE_NVTX=1 shows as a range, for a test to run under nsys.

#include "rankscope/rankscope.h"

int main() {
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  RANKSCOPE_SCOPE("step");
  rankscope::CompileTimer compile("planner");
  { const auto pass = compile.Pass("fuse"); }
  compile.Finish();
  rankscope::Communicator dp("dp", /*id=*/7, /*rank=*/0, /*size=*/1);
  const rankscope::CollectiveTimer timer(dp, rankscope::CollectiveKind::kAllReduce, 1024);
}
