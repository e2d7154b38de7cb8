// bench_pass PASSES ROUNDS prints, for each round, the nanoseconds of two reads of the time stamp
// counter and those of one empty pass under RunTimed. It records as the environment says.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "rankscope/pass_manager.h"
#include "rankscope/recorder.h"

namespace {

constexpr int kBurst = 1024;
constexpr int kBursts = 21;

std::uint64_t Stamp() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

template <typename Burst>
double NsEach(Burst burst) {
  const auto start = std::chrono::steady_clock::now();
  burst();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
             .count() /
         kBurst;
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const int count = argc == 3 ? std::atoi(argv[1]) : 0;
  if (count < 1 || kBurst % count != 0) {
    std::fprintf(stderr, "usage: bench_pass PASSES ROUNDS, where PASSES divides %d\n", kBurst);
    return 2;
  }
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const std::array names = {"canonicalize", "cse", "route", "pack_small_copies"};
  rankscope::PassManager<int> passes;
  for (int i = 0; i < count; ++i) passes.Add(names[i % names.size()], [](int& ir) { ++ir; });

  int ir = 0;
  volatile std::uint64_t stored = 0;
  for (int round = std::atoi(argv[2]); round > 0; --round) {
    std::vector<double> floor_ns;
    std::vector<double> pass_ns;
    for (int burst = 0; burst < kBursts; ++burst) {
      floor_ns.push_back(NsEach([&] {
        for (int i = 0; i < kBurst; ++i) {
          const std::uint64_t begin = Stamp();
          stored = Stamp() - begin;
        }
      }));
      pass_ns.push_back(NsEach([&] {
        for (int i = 0; i < kBurst / count; ++i) stored = passes.RunTimed(ir).size();
      }));
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    std::printf("%f %f\n", Median(floor_ns), Median(pass_ns));
  }
  return 0;
}
