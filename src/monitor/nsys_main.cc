#include "monitor/monitor.h"
#include "monitor/outputs/nvtx_output.h"

int main(int argc, char** argv) {
  return rankscope::monitor::Main(argc, argv, rankscope::monitor::MakeNvtxOutput);
}
