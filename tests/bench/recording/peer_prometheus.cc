// peer_prometheus MILLIONS: prometheus-cpp's counter, from one thread.

#include <prometheus/counter.h>

#include <string>

#include "bench/recording/bursts.h"

int main(int, char** argv) {
  prometheus::Counter counter;
  bench::Print("ns", bench::Time([&] { counter.Increment(); }, std::stoi(argv[1]) * 1'000'000));
}
