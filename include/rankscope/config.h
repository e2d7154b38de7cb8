#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "rankscope/export.h"

namespace rankscope {

class MetricsSink;

/// A bad setting, which the message names. Only set-up throws.
class RANKSCOPE_API ConfigError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  ~ConfigError() override;
};

struct RANKSCOPE_API Config {
  /// Reads the RANKSCOPE_ variables, and the launcher's rank and restart count. It never throws:
  /// a bad value gives one warning on stderr, and a Config that records nothing.
  static Config FromEnv();

  /// `tcp://host:port`, `host:port`, `ipc://path` or `file://folder`. Empty: off.
  std::string endpoint;

  /// Takes the place of `endpoint`.
  std::shared_ptr<MetricsSink> sink;

  /// The world rank of rows that neither a communicator nor a context gives one.
  std::optional<int> rank;
  std::string role = "worker";
  int attempt = 0;

  /// A folder for what is still unconfirmed at exit; `rankscope import` reads it.
  std::string spool;

  /// The run's CURVE secret key: 40 characters of Z85, or 64 hex digits.
  std::string key;

  /// Caps the batches that wait for delivery.
  std::size_t buffer_bytes = std::size_t{16} << 20;

  /// The most that one thread's ring holds, rounded down to a power of two. A scope takes 32 bytes.
  /// All rings draw on one pool of twice this, or 16 MiB if that is more.
  std::size_t ring_bytes = std::size_t{8} << 20;

  /// The longest that stopping waits for delivery.
  std::chrono::milliseconds exit_timeout{2000};

  /// Also shows scopes, passes and collectives as NVTX ranges. It needs no endpoint.
  bool nvtx = false;

  /// When false, as FromEnv leaves it, a Recorder that cannot start warns and stays inert.
  bool throw_on_error = true;
};

}  // namespace rankscope
