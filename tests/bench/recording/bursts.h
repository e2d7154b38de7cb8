#pragma once

// The method that all contenders share: bursts of 1,000 calls with a pause after each, taken in
// turns with bursts of the floor.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

namespace bench {

inline constexpr int kBurst = 1000;
using Clock = std::chrono::steady_clock;

inline std::uint64_t Ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return static_cast<std::uint64_t>(Clock::now().time_since_epoch().count());
#endif
}

/// The least that timing anything can cost: two clock reads and a store.
inline void Floor() {
  const std::uint64_t begin = Ticks();
  [[maybe_unused]] const volatile std::uint64_t stored = Ticks() - begin;
}

inline double Quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  return values.at(static_cast<std::size_t>(share * static_cast<double>(values.size() - 1)));
}

/// Nanoseconds a call.
template <typename Body>
[[gnu::noinline]] double Time(Body body, int calls = kBurst) {
  const auto start = Clock::now();
  for (int i = 0; i < calls; ++i) {
    body();
    asm volatile("" ::: "memory");
  }
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / calls;
}

struct Cost {
  double ns;
  double floor_ns;
};

/// `warm_up` calls of either kind come between each pause and its burst, and are not timed.
template <typename Body>
Cost Bursts(int bursts, Body body, int warm_up = 0) {
  const auto floor = [] { Floor(); };
  std::vector<double> costs, floors;
  for (int burst = 0; burst < bursts; ++burst) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    if (warm_up > 0) Time(floor, warm_up);
    floors.push_back(Time(floor));
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    if (warm_up > 0) Time(body, warm_up);
    costs.push_back(Time(body));
  }
  return {Quantile(costs, 0.5), Quantile(floors, 0.5)};
}

/// Results are lines of a name and a number.
template <typename Number>
void Print(const char* name, Number value) {
  std::printf("%s %.10g\n", name, static_cast<double>(value));
}

inline void Print(const Cost& cost) {
  Print("ns", cost.ns);
  Print("floor_ns", cost.floor_ns);
}

}  // namespace bench
