// peer_lttng BURSTS: a scope as two LTTng-UST events, each with one integer.

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "bench/recording/peer_lttng.h"

#include <string>

#include "bench/recording/bursts.h"

int main(int, char** argv) {
  const int bursts = std::stoi(argv[1]);
  bench::Print(bench::Bursts(bursts, [] {
    lttng_ust_tracepoint(bench, begin, 1);
    lttng_ust_tracepoint(bench, end, 1);
  }));
  bench::Print("recorded", bursts * bench::kBurst);
}
