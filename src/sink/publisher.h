#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>
#include <zmq.hpp>

#include "rankscope/sink.h"
#include "sink/address_list.h"
#include "sink/beacon.h"
#include "sink/send_buffers.h"

namespace rankscope::internal {

/// One XPUB socket and what it has heard: the publisher's side of docs/wire-format.md.
class Publisher {
 public:
  /// `key` is 32 bytes, or empty. `context` must outlive the publisher. Throws zmq::error_t.
  Publisher(zmq::context_t& context, const std::string& source, AddressList addresses,
            const std::string& key);
  ~Publisher();

  bool Write(const Message& message);
  SinkState Poll();

  /// How long the context, when it ends, may go on sending to a subscriber that does not confirm.
  void Linger(std::chrono::milliseconds timeout);

 private:
  void ReadUpstream();
  void Subscription(bool subscribe, std::string_view prefix);
  void ReadEvents();
  void Redial();

  zmq::socket_t socket_;
  zmq::socket_t events_;
  SendBuffers buffers_;
  AddressList addresses_;
  std::string address_;
  std::uint64_t source_ = 0;
  bool has_key_;

  std::set<std::string, std::less<>> subscriptions_;  // Those that match a topic of ours.
  bool acked_ = false;
  std::uint64_t acknowledged_ = 0;
  RecentMinimum clock_max_;
  SinkState state_;

  bool ever_subscribed_ = false;
  bool linked_ = false;   // The transport is connected.
  bool refused_ = false;  // The latest attempt on this address failed.
  bool all_refused_ = false;
  int failed_handshakes_ = 0;
  std::int64_t redial_at_ns_ = 0;  // Zero: leave it to ZeroMQ.
};

}  // namespace rankscope::internal
