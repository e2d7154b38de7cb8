// gpu_host_without_cuda [DRIVER]: times scopes in a program that has no CUDA header or library, or
// only the driver that it is given. Prints whether a driver is loaded afterwards.

#include <dlfcn.h>

#include <cstdio>

#include "rankscope/cuda.h"
#include "rankscope/recorder.h"

int main(int argc, char** argv) {
  if (argc == 2 && dlopen(argv[1], RTLD_NOW) == nullptr) return 2;
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  for (int i = 0; i < 100; ++i) const rankscope::cuda::ScopedTimer timer("k", nullptr);
  const bool released = rankscope::cuda::ReleaseDevice(0);
  std::puts(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr ? "loaded" : "not loaded");
  return released ? 0 : 1;
}
