#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "rankscope/export.h"

namespace rankscope {

/// One message of the wire format, less its topic.
struct Message {
  enum class Type : std::uint8_t { kBatch, kHeartbeat, kGoodbye };

  Type type = Type::kBatch;
  std::uint64_t seq = 0;  ///< 0 for a heartbeat.
  std::uint64_t rows = 0;
  std::string header;   ///< JSON.
  std::string payload;  ///< Packed rows.

  std::size_t size() const noexcept { return header.size() + payload.size(); }
};

/// What a sink knows of its other end. The defaults suit a sink whose Write is final.
struct SinkState {
  /// While false, nothing is written.
  bool connected = true;

  /// A new value asks for a heartbeat, and then for all that is unacknowledged, again.
  std::uint64_t connection = 0;

  /// Set by a sink that acknowledges: messages are kept until this reaches their `seq`.
  std::optional<std::uint64_t> acknowledged;

  /// How much may be written and unacknowledged.
  std::size_t window_bytes = std::size_t{256} << 10;

  /// Nobody has ever been there, and nobody is now, so stopping need not wait.
  bool absent = false;

  /// An upper bound on this process's clock minus the other end's.
  std::optional<std::int64_t> clock_max_ns;

  /// A descriptor that is readable when Poll has news, so that it is called at once; or -1.
  int news_descriptor = -1;

  /// What is wrong, if anything, for a warning on stderr.
  std::string problem;
};

/// Takes a recorder's messages. Open is called by the Recorder's constructor, and everything else
/// by its shipper thread. A sink may throw or block: rows then wait in the bounded buffer, what
/// does not fit is dropped and counted, and the host goes on.
class RANKSCOPE_API MetricsSink {
 public:
  virtual ~MetricsSink();

  /// Called once, first. Throw ConfigError to refuse.
  virtual void Open(const std::string& source);

  /// Takes the next message. After `false` or an exception it is offered again, and those behind
  /// it wait; so return true for a message that you do not want.
  virtual bool Write(const Message& message) = 0;

  /// Called before writes, while messages wait, and at least once a second.
  virtual SinkState Poll();

  /// Called once, last. It may take `timeout` to send what it has accepted.
  virtual void Close(std::chrono::milliseconds timeout);
};

}  // namespace rankscope
