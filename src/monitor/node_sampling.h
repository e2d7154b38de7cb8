#pragma once

#include <memory>
#include <string>

#include "monitor/options.h"
#include "monitor/sample.h"
#include "monitor/sampler.h"
#include "rankscope/recorder.h"

namespace rankscope::monitor {

std::string HostName();

/// A stretch of sampling: this node's sources, joined to the outputs that the user chose.
class NodeSampling {
 public:
  /// Returns after the first readings. `extra` may be null. An unusable `--out` throws
  /// std::runtime_error, unless there is a command, which telemetry must not stop.
  NodeSampling(const Options& options, const Config& config, std::unique_ptr<Output> extra);

  void Supervise() { sampler_.Supervise(); }

  /// Takes the last readings and delivers them. If false, see Sampler::Stop.
  bool Stop();

 private:
  Recorder recorder_;
  Sampler sampler_;
};

}  // namespace rankscope::monitor
