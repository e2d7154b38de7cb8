#include "rankscope/zmq_sink.h"

#include <optional>

#include "base/collectors.h"
#include "base/fork.h"
#include "base/format.h"
#include "base/resources.h"
#include "rankscope/config.h"
#include "sink/publisher.h"

namespace rankscope {

using internal::Format;

class ZmqSink::Impl {
 public:
  internal::Endpoint endpoint;
  std::string key;
  std::uint32_t fork_generation = 0;
  std::optional<zmq::context_t> context;  // Its own, so that it shares nothing with the host's.
  std::optional<internal::Publisher> publisher;
};

ZmqSink::ZmqSink(const std::string& endpoint, const std::string& key)
    : impl_(std::make_unique<Impl>()) {
  internal::CheckEndpoints("endpoint ", endpoint);
  std::string setting = Format("endpoint \"{}\"", endpoint);
  try {
    impl_->endpoint = internal::Endpoint::Parse(internal::ChooseEndpoint(endpoint, std::nullopt));
    if (impl_->endpoint.scheme == internal::Endpoint::Scheme::kFile) {
      throw ConfigError("file:// needs a FileSink");
    }
    setting = "key";
    if (!key.empty()) impl_->key = internal::DecodeKey(key);
  } catch (const ConfigError& error) {
    throw ConfigError(Format("{}: {}", setting, error.what()));
  }
}

ZmqSink::~ZmqSink() {
  // The child of a fork must leave the parent's socket alone.
  if (impl_->context && impl_->fork_generation != internal::ForkGeneration()) {
    [[maybe_unused]] const Impl* leaked = impl_.release();
  }
}

void ZmqSink::Open(const std::string& source) {
  if (impl_->context) throw ConfigError("sink: this ZmqSink is already in use; make another");
  try {
    // libzmq aborts the process if it cannot have its threads or their descriptors.
    internal::CheckResources(/*descriptors=*/16, /*threads=*/3);
    impl_->fork_generation = internal::ForkGeneration();
    impl_->publisher.emplace(impl_->context.emplace(), source,
                             internal::AddressList(impl_->endpoint, internal::ResolveHost),
                             impl_->key);
  } catch (const std::exception& error) {
    impl_->context.reset();
    throw ConfigError(Format("endpoint: cannot open a socket: {}", error.what()));
  }
}

bool ZmqSink::Write(const Message& message) { return impl_->publisher.value().Write(message); }

SinkState ZmqSink::Poll() { return impl_->publisher.value().Poll(); }

void ZmqSink::Close(std::chrono::milliseconds timeout) {
  if (impl_->publisher) impl_->publisher->Linger(timeout);
  impl_->publisher.reset();
  impl_->context.reset();
}

}  // namespace rankscope
