// bench_nccl_callbacks BURSTS makes all the callbacks of one two-channel all-reduce, as NCCL 2.28
// would, over and over. It records as the environment says.

#include <dlfcn.h>

#include <cstdlib>
#include <ctime>
#include <vector>

#include "bench/recording/bursts.h"
#include "doubles/nccl/profiler_abi.h"
#include "rankscope/recorder.h"

using namespace rankscope::doubles;

namespace {

constexpr std::uint64_t kCallNs = 20'000;  // On the GPU: a small all-reduce.

double CpuNs(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

double OtherThreadsNs() { return CpuNs(CLOCK_PROCESS_CPUTIME_ID) - CpuNs(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace

int main(int argc, char** argv) {
  const int bursts = argc == 2 ? std::atoi(argv[1]) : 0;
  void* library = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  if (bursts < 1 || library == nullptr) return 2;
  rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const Plugin plugin(library, 5);
  int mask = 0;
  void* comm = plugin.Init(1, &mask, nullptr, 8, 0);

  // NCCL's own work of describing the events is left out.
  const Descriptor group_api = Descriptor::GroupApi(1), group(kGroup, nullptr);
  Descriptor api = Descriptor::CollApi(nullptr, "AllReduce", 1024, "ncclFloat32", 0, &mask, false);
  Descriptor coll = Descriptor::Coll(nullptr, "AllReduce", 1024, "ncclFloat32", 0, 2, "SIMPLE");
  Descriptor channel = Descriptor::KernelCh(nullptr, 0, 0);
  std::uint64_t gpu_ns = 1;
  const auto call = [&] {
    void* outer = plugin.Start(comm, group_api);
    plugin.Record(outer, kGroupStartApiStop);
    void* issued = plugin.Start(comm, api.Set(8, outer));
    plugin.Stop(issued);
    plugin.Record(outer, kGroupEndApiStart);
    void* kernel = plugin.Start(comm, group);
    void* launched = plugin.Start(comm, coll.Set(8, issued));
    plugin.Stop(launched);
    plugin.Stop(kernel);
    plugin.Stop(outer);
    if ((mask & kKernelCh) == 0) return;
    channel.Set(8, launched).Set(32, gpu_ns += kCallNs);
    for (void* begun : {plugin.Start(comm, channel), plugin.Start(comm, channel)}) {
      plugin.Record(begun, kKernelChStop, gpu_ns + kCallNs / 2);
      plugin.Stop(begun);
    }
  };

  constexpr int kWarmUpBursts = 12;  // Once round the plugin's queue.
  std::vector<double> floor_ns, call_ns;
  double others_ns = 0;
  for (int burst = -kWarmUpBursts; burst < bursts; ++burst) {
    if (burst == 0) {
      call_ns.clear();
      others_ns = OtherThreadsNs();
    }
    floor_ns.push_back(bench::Time([] { bench::Floor(); }));
    call_ns.push_back(bench::Time(call));
    // The plugin's own thread reads the burst, as in a job, and so takes the queue's cache lines.
    const timespec pause{0, 10'000'000};
    nanosleep(&pause, nullptr);
  }
  bench::Print("floor_ns", bench::Quantile(floor_ns, 0.5));
  bench::Print("call_ns", bench::Quantile(call_ns, 0.5));
  bench::Print("background_ns", (OtherThreadsNs() - others_ns) / bursts / bench::kBurst);
  plugin.Finalize(comm);
  reinterpret_cast<void (*)()>(dlsym(library, "rankscope_nccl_leave"))();
  bench::Print("recorded", recorder.Stop().recorded);
}
