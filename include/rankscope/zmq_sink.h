#pragma once

#include <memory>
#include <string>

#include "rankscope/export.h"
#include "rankscope/sink.h"

namespace rankscope {

/// Publishes to a collector, which acknowledges, or to any ZeroMQ subscriber, best effort.
class RANKSCOPE_API ZmqSink : public MetricsSink {
 public:
  /// `endpoint` is `tcp://host:port`, `host:port` or `ipc://path`; `key` is as in Config.
  /// Throws ConfigError if either is malformed. Nothing is opened until a Recorder uses the sink.
  explicit ZmqSink(const std::string& endpoint, const std::string& key = {});
  ~ZmqSink() override;

  void Open(const std::string& source) override;
  bool Write(const Message& message) override;
  SinkState Poll() override;
  void Close(std::chrono::milliseconds timeout) override;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rankscope
