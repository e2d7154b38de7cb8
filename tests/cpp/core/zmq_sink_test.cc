#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <vector>
#include <zmq_addon.hpp>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"
#include "sink/publisher.h"

namespace rankscope {
namespace {

/// A plain subscriber in a ZeroMQ context of the host's own.
struct Subscriber {
  explicit Subscriber(const std::string& topic) {
    socket.set(zmq::sockopt::rcvtimeo, 30'000);
    socket.set(zmq::sockopt::subscribe, topic);
    socket.bind("tcp://127.0.0.1:*");
    endpoint = socket.get(zmq::sockopt::last_endpoint);
  }

  /// ZeroMQ sends a subscription only during a call, so keep making calls.
  template <typename Condition>
  bool PollUntil(Condition condition) {
    return test::Eventually([&] { return socket.get(zmq::sockopt::events) >= 0 && condition(); });
  }

  zmq::context_t context;
  zmq::socket_t socket{context, zmq::socket_type::sub};
  std::string endpoint;
};

TEST(ZmqSink, APlainSubscriberGetsEverythingOfAProcessThatStopsAtOnce) {
  Subscriber subscriber("");
  std::thread process([&] {
    Config config;
    config.endpoint = subscriber.endpoint;
    config.exit_timeout = test::kPatience;
    const Recorder recorder(config);
    for (int i = 0; i < 10; ++i) ScopedTimer("row");
  });
  std::string headers;
  while (headers.find("goodbye") == std::string::npos) {
    std::vector<zmq::message_t> frames;
    if (zmq::recv_multipart(subscriber.socket, std::back_inserter(frames)) != 3U) break;
    EXPECT_EQ(frames[0].to_string(), "rankscope/1/data/");
    headers += frames[1].to_string();
  }
  process.join();
  EXPECT_LT(headers.find("heartbeat"), headers.find("batch"));
  EXPECT_NE(headers.find(R"("name":"spans","rows":10)"), std::string::npos);
  EXPECT_NE(headers.find("goodbye"), std::string::npos);
}

internal::AddressList Named(const std::string& endpoint, internal::Resolver resolver) {
  internal::Endpoint parsed = internal::Endpoint::Parse(endpoint);
  parsed.target = "collector";
  return {parsed, std::move(resolver)};
}

TEST(ZmqSink, TriesANamesNextAddressWhenTheFirstIsDead) {
  Subscriber subscriber("rankscope/1/");
  zmq::context_t context;
  const auto resolve = [](const std::string&) {
    return std::vector<std::string>{"127.0.0.2", "127.0.0.1"};
  };
  internal::Publisher publisher(context, "01", Named(subscriber.endpoint, resolve), "");
  EXPECT_TRUE(subscriber.PollUntil([&] {
    const SinkState state = publisher.Poll();
    EXPECT_FALSE(state.absent);
    return state.connected;
  }));
}

TEST(ZmqSink, NamesAHostThatCannotBeResolved) {
  zmq::context_t context;
  const auto resolve = [](const std::string&) -> std::vector<std::string> {
    throw std::runtime_error("not known");
  };
  internal::Publisher publisher(context, "01", Named("localhost:1", resolve), "");
  ASSERT_TRUE(test::Eventually([&] { return publisher.Poll().absent; }));
  EXPECT_EQ(publisher.Poll().problem, "cannot resolve \"collector\": not known");
}

TEST(ZmqSink, ResolvesARealName) {
  EXPECT_EQ(internal::ResolveHost("localhost").at(0), "127.0.0.1");
}

TEST(Beacon, TheClockBoundForgetsOldSamples) {
  using internal::kSecondNs;
  internal::RecentMinimum least;
  least.Add(101 * kSecondNs, 5);
  least.Add(111 * kSecondNs, 9);
  EXPECT_EQ(least.Get(119 * kSecondNs), 5);
  EXPECT_EQ(least.Get(121 * kSecondNs), 9);
  EXPECT_EQ(least.Get(131 * kSecondNs), std::nullopt);
}

}  // namespace
}  // namespace rankscope
