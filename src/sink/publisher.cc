#include "sink/publisher.h"

#include <array>
#include <charconv>
#include <cstring>
#include "base/format.h"

namespace rankscope::internal {
namespace {

constexpr std::string_view kAckedTopic = "rankscope/1/acked/";
constexpr std::string_view kDataTopic = "rankscope/1/data/";
constexpr int kFramesPerPoll = 4096;

constexpr int kHandshakeFailures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                   ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                                   ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

void UseKey(zmq::socket_t& socket, const std::string& key) {
  std::array<char, 41> secret{};
  std::array<char, 41> open{};
  zmq_z85_encode(secret.data(), reinterpret_cast<const std::uint8_t*>(key.data()), key.size());
  if (zmq_curve_public(open.data(), secret.data()) != 0) throw zmq::error_t();
  socket.set(zmq::sockopt::curve_serverkey, open.data());
  socket.set(zmq::sockopt::curve_publickey, open.data());
  socket.set(zmq::sockopt::curve_secretkey, secret.data());
}

}  // namespace

Publisher::Publisher(zmq::context_t& context, const std::string& source, AddressList addresses,
                     const std::string& key)
    : socket_(context, zmq::socket_type::xpub),
      events_(context, zmq::socket_type::pair),
      addresses_(std::move(addresses)),
      has_key_(!key.empty()) {
  std::from_chars(source.data(), source.data() + source.size(), source_, 16);
  state_.connected = false;
  state_.news_descriptor = socket_.get(zmq::sockopt::fd);
  socket_.set(zmq::sockopt::linger, 0);
  events_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::xpub_nodrop, true);   // A full queue refuses, and does not drop.
  socket_.set(zmq::sockopt::xpub_verbose, true);  // A restarted collector's subscription shows.
  socket_.set(zmq::sockopt::immediate, true);     // A lost connection shows as an unsubscribe.
  socket_.set(zmq::sockopt::sndhwm, 8);
  // TCP alone would back off for minutes, and so miss the end of a partition.
  socket_.set(zmq::sockopt::connect_timeout, 3000);
  socket_.set(zmq::sockopt::tcp_maxrt, 15000);
  if (has_key_) UseKey(socket_, key);

  // libzmq blocks its own thread when the monitor's queue is full, so that queue has no limit.
  const std::string monitor = "inproc://events-" + source;
  events_.set(zmq::sockopt::rcvhwm, 0);
  if (zmq_socket_monitor(socket_.handle(), monitor.c_str(),
                         ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
                             ZMQ_EVENT_HANDSHAKE_SUCCEEDED | kHandshakeFailures) != 0) {
    throw zmq::error_t();
  }
  events_.connect(monitor);
  Redial();
}

Publisher::~Publisher() { zmq_socket_monitor(socket_.handle(), nullptr, 0); }

void Publisher::Redial() {
  const std::optional<std::string> next = addresses_.Next();
  if (!addresses_.problem().empty()) state_.problem = addresses_.problem();
  // A name's other addresses get their turn if this one stays quiet.
  redial_at_ns_ = addresses_.fixed() ? 0 : NowNs() + (next ? kSecondNs : 0);
  if (!next) {
    all_refused_ = !addresses_.problem().empty();
    return;
  }
  if (*next == address_ && failed_handshakes_ == 0) return;
  // It fails, harmlessly, when libzmq has given the connection up by itself.
  if (!address_.empty()) zmq_disconnect(socket_.handle(), address_.c_str());
  address_ = *next;
  linked_ = refused_ = false;
  socket_.set(zmq::sockopt::ipv6, address_.find('[') != std::string::npos);
  socket_.connect(address_);
}

void Publisher::ReadEvents() {
  zmq::message_t frame;
  zmq::message_t address;
  while (events_.recv(frame, zmq::recv_flags::dontwait) &&
         events_.recv(address, zmq::recv_flags::dontwait)) {
    std::uint16_t event = 0;
    std::memcpy(&event, frame.data(), sizeof(event));
    if (event == ZMQ_EVENT_CONNECTED) {
      linked_ = true;
      refused_ = all_refused_ = false;
    } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      failed_handshakes_ = 0;
      state_.problem.clear();
    } else if ((event & kHandshakeFailures) != 0) {
      // One failure without detail is also what a collector that dies just then looks like.
      const bool final = event != ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL;
      failed_handshakes_ += final ? 2 : 1;
      if (failed_handshakes_ >= 2) {
        state_.problem =
            Format("{} refused the connection: {}", address_,
                   has_key_ ? "RANKSCOPE_KEY is not the collector's key, or the collector has none"
                            : "it needs a key (set RANKSCOPE_KEY), or it is not a collector");
      }
      if (final) redial_at_ns_ = NowNs() + kSecondNs;  // libzmq does not try again after these.
    } else if (event == ZMQ_EVENT_DISCONNECTED) {
      linked_ = false;
    } else if (failed_handshakes_ == 0 && address.to_string_view() == address_) {
      linked_ = false;
      refused_ = true;
      all_refused_ |= addresses_.exhausted();
    }
  }
}

void Publisher::Subscription(bool subscribe, std::string_view prefix) {
  if (prefix != kAckedTopic && kDataTopic.substr(0, prefix.size()) != prefix) return;
  if (subscribe) {
    subscriptions_.emplace(prefix);
    ever_subscribed_ = true;
  } else if (const auto found = subscriptions_.find(prefix); found != subscriptions_.end()) {
    subscriptions_.erase(found);
  }
  ++state_.connection;
  state_.connected = !subscriptions_.empty();
  state_.window_bytes = SinkState().window_bytes;
  acked_ = subscriptions_.count(kAckedTopic) != 0;
  clock_max_ = {};  // It may be another collector, with another clock.
}

void Publisher::ReadUpstream() {
  zmq::message_t frame;
  for (int n = 0; n < kFramesPerPoll && socket_.recv(frame, zmq::recv_flags::dontwait); ++n) {
    const std::string_view bytes = frame.to_string_view();
    if (const std::optional<Beacon> beacon = Beacon::Parse(bytes, source_)) {
      const std::int64_t now_ns = NowNs();
      clock_max_.Add(now_ns, now_ns - beacon->stamp_ns);
      acknowledged_ = std::max(acknowledged_, beacon->acknowledged);
      state_.window_bytes = beacon->window_bytes;
    } else if (!bytes.empty() && (bytes[0] == 0 || bytes[0] == 1)) {
      Subscription(bytes[0] == 1, bytes.substr(1));
    }
  }
}

SinkState Publisher::Poll() {
  ReadUpstream();
  const std::int64_t now_ns = NowNs();
  if (!state_.connected) {
    buffers_.Clear();
    ReadEvents();
    const bool try_another = refused_ && !addresses_.exhausted();
    const bool quiet = redial_at_ns_ != 0 && now_ns >= redial_at_ns_;
    if (try_another || (quiet && (!linked_ || failed_handshakes_ > 0))) Redial();
  }
  state_.absent = !ever_subscribed_ && (all_refused_ || failed_handshakes_ >= 2);
  state_.acknowledged = acked_ || !state_.connected ? std::optional(acknowledged_) : std::nullopt;
  state_.clock_max_ns = clock_max_.Get(now_ns);
  return state_;
}

bool Publisher::Write(const Message& message) {
  constexpr auto kMore = zmq::send_flags::dontwait | zmq::send_flags::sndmore;
  if (message.type == Message::Type::kHeartbeat) buffers_.Clear();
  // Copied first, so that running out of memory leaves no half of a message in the socket.
  zmq::message_t header(message.header.data(), message.header.size());
  zmq::message_t payload = buffers_.Copy(message.payload);
  // The queue counts whole messages, so once it takes the topic it takes the rest.
  return socket_.send(zmq::buffer(acked_ ? kAckedTopic : kDataTopic), kMore) &&
         socket_.send(header, kMore) && socket_.send(payload, zmq::send_flags::dontwait);
}

void Publisher::Linger(std::chrono::milliseconds timeout) {
  if (state_.connected && !acked_) {
    const auto ms = std::min<std::int64_t>(timeout.count(), INT32_MAX);
    socket_.set(zmq::sockopt::linger, static_cast<int>(ms));
  }
}

}  // namespace rankscope::internal
