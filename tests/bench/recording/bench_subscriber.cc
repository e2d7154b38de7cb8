// A plain subscriber on loopback. It prints its endpoint, and at the goodbye the rows it counted.

#include <cstdio>
#include <nlohmann/json.hpp>
#include <zmq.hpp>

int main() {
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::sub);
  socket.set(zmq::sockopt::rcvtimeo, 30'000);
  socket.set(zmq::sockopt::subscribe, "");
  socket.bind("tcp://127.0.0.1:*");
  std::puts(socket.get(zmq::sockopt::last_endpoint).c_str());
  std::fflush(stdout);

  long rows = 0;
  zmq::message_t topic, header, payload;
  while (socket.recv(topic)) {
    if (!topic.more()) {  // One JSON message a row; an empty one ends them.
      if (topic.empty()) break;
      ++rows;
      continue;
    }
    if (!socket.recv(header) || !socket.recv(payload)) return 1;
    const auto fields = nlohmann::json::parse(header.to_string_view());
    rows += fields.value("rows", 0L);
    if (fields.at("type") == "goodbye") break;
  }
  std::printf("%ld\n", rows);
}
