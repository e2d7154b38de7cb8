// peer_json BURSTS ENDPOINT: what a runtime's first telemetry usually is, one JSON message a scope.

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <string>
#include <zmq.hpp>

#include "bench/recording/bursts.h"

int main(int, char** argv) {
  const int bursts = std::stoi(argv[1]);
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::xpub);
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::linger, 30'000);
  socket.set(zmq::sockopt::rcvtimeo, 30'000);
  socket.connect(argv[2]);
  if (zmq::message_t subscription; !socket.recv(subscription)) return 1;

  const int thread = getpid();
  bench::Print(bench::Bursts(bursts, [&] {
    const auto start = bench::Clock::now();
    const auto duration = bench::Clock::now() - start;
    // Ten of the columns of spans.csv.
    const nlohmann::json row = {{"source", "9f3c0a51d27e44b8"},
                                {"rank", 0},
                                {"op", "42"},
                                {"step", 1},
                                {"thread", thread},
                                {"name", "scope"},
                                {"depth", 0},
                                {"start_ns", start.time_since_epoch().count()},
                                {"duration_ns", duration.count()},
                                {"status", "ok"}};
    socket.send(zmq::buffer(row.dump()));
  }));
  socket.send(zmq::message_t(), zmq::send_flags::none);
  bench::Print("recorded", bursts * bench::kBurst);
}
