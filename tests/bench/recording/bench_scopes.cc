// bench_scopes MODE AMOUNT: the cost of recording, through the shared library.

#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

#include "bench/recording/bursts.h"
#include "rankscope/rankscope.h"

namespace {

using bench::Clock;
using bench::Print;

// As in a loop of the host's. Otherwise a call of this would be timed too.
const auto kScope = []() __attribute__((always_inline)) { RANKSCOPE_SCOPE("scope"); };

/// The slower of two threads that run `measure` at the same time.
template <typename Measure>
bench::Cost OnTwoThreads(Measure measure) {
  bench::Cost other{};
  std::thread thread([&] { other = measure(); });
  const bench::Cost own = measure();
  thread.join();
  return own.ns / own.floor_ns > other.ns / other.floor_ns ? own : other;
}

void Collective(int bursts) {
  const rankscope::Communicator comm("dp", 1, 0, 4);
  Print(bench::Bursts(bursts, [&] {
    const rankscope::CollectiveTimer timer(comm, rankscope::CollectiveKind::kAllReduce, 1024);
  }));
}

/// Each call alone, less the clock read that measures it. Between bursts the thread computes, or
/// it sleeps. Either way one call in a thousand is the first after a pause, and finds cold caches.
template <bool kSleeps, typename Body>
void PrintTail(const std::string& name, int bursts, Body body) {
  std::vector<double> scopes(static_cast<std::size_t>(bursts) * bench::kBurst);
  std::vector<double> empty(scopes.size());
  for (std::size_t i = 0; i < scopes.size(); ++i) {
    if (i % bench::kBurst == 0) {
      const auto resume = Clock::now() + std::chrono::milliseconds(3);
      if (kSleeps) std::this_thread::sleep_until(resume);
      while (Clock::now() < resume) continue;
    }
    const std::uint64_t first = bench::Ticks();
    const std::uint64_t second = bench::Ticks();
    body();
    scopes[i] = static_cast<double>(bench::Ticks() - second);
    empty[i] = static_cast<double>(second - first);
  }
  const double overhead = bench::Quantile(empty, 0.5);
  const double median = bench::Quantile(scopes, 0.5) - overhead;
  Print(name.c_str(), (bench::Quantile(scopes, 0.999) - overhead) / median);
  std::vector<double> firsts;
  for (std::size_t i = 0; i < scopes.size(); i += bench::kBurst) firsts.push_back(scopes[i]);
  Print((name + "_first").c_str(), (bench::Quantile(firsts, 0.5) - overhead) / median);
}

/// The ring's first lap, in which the kernel supplies its pages, is warm-up.
template <bool kSleeps>
void Tail(int bursts) {
  bench::Bursts(40, kScope);
  PrintTail<kSleeps>("tail", bursts, kScope);
  PrintTail<kSleeps>("floor_tail", bursts, [] { bench::Floor(); });
}

double CpuSeconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// Five bursts every millisecond, or with no pause at all. After a late wake-up it catches up,
/// at twice the rate.
template <bool kPaced>
void Sustained(int seconds) {
  std::vector<double> costs, floors;
  const auto start = Clock::now();
  const auto end = start + std::chrono::seconds(seconds);
  auto previous = start;
  for (auto due = start; (kPaced ? due : Clock::now()) < end; due += std::chrono::milliseconds(1)) {
    if (kPaced) {
      std::this_thread::sleep_until(std::max(due, previous + std::chrono::microseconds(500)));
      previous = Clock::now();
    }
    for (int burst = 0; burst < 5; ++burst) costs.push_back(bench::Time(kScope));
    if (costs.size() % 100 == 5) floors.push_back(bench::Time([] { bench::Floor(); }));
  }
  Print("seconds", std::chrono::duration<double>(Clock::now() - start).count());
  Print("cpu_seconds", CpuSeconds());
  Print({bench::Quantile(costs, 0.5), bench::Quantile(floors, 0.5)});
}

void Counter(int millions) {
  const rankscope::Counter counter("counter");
  Print(OnTwoThreads([&] {
    return bench::Cost{bench::Time([&] { counter.Add(1); }, millions * 1'000'000), 1};
  }));
}

void Idle(int seconds) {
  kScope();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  const double before = CpuSeconds();
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  Print("core_share", (CpuSeconds() - before) / seconds);
  std::ifstream memory("/proc/self/statm");
  double pages = 0;
  memory >> pages >> pages;
  Print("resident_bytes", pages * 4096);
}

/// Among 500 sleeping threads, of which 16 are in a scope.
void IdleInACrowd(int seconds) {
  for (int i = 0; i < 500; ++i) {
    std::thread([i] {
      if (i >= 16) return std::this_thread::sleep_for(std::chrono::hours(1));
      RANKSCOPE_SCOPE("sleep");
      std::this_thread::sleep_for(std::chrono::hours(1));
    }).detach();
  }
  std::this_thread::sleep_for(std::chrono::seconds(1));
  Idle(seconds);
}

}  // namespace

int main(int, char** argv) {
  rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const std::string mode = argv[1];
  const int amount = std::stoi(argv[2]);
  const std::map<std::string, void (*)(int)> modes = {
      {"scope", [](int bursts) { Print(bench::Bursts(bursts, kScope)); }},
      {"warm", [](int bursts) { Print(bench::Bursts(bursts, kScope, /*warm_up=*/50)); }},
      {"two-threads",
       [](int bursts) { Print(OnTwoThreads([=] { return bench::Bursts(bursts, kScope); })); }},
      {"off",
       [](int millions) {
         Print(
             {bench::Time(kScope, millions * 1'000'000), bench::Time([] {}, millions * 1'000'000)});
       }},
      {"collective", Collective},
      {"tail", Tail<false>},
      {"cold-tail", Tail<true>},
      {"paced", Sustained<true>},
      {"unpaced", Sustained<false>},
      {"counter", Counter},
      {"crowd", IdleInACrowd},
      {"idle", Idle}};

  // Wait for the other end, so that nothing measured is waiting for a connection.
  kScope();
  recorder.Flush(std::chrono::seconds(30));
  recorder.SetEnabled(mode != "off");
  modes.at(mode)(amount);
  const rankscope::RowTotals totals = recorder.Stop();
  Print("recorded", totals.recorded);
  Print("delivered", totals.delivered);
  Print("dropped", totals.dropped);
}
