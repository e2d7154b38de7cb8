#include "rankscope/sink.h"

#include "rankscope/config.h"

namespace rankscope {

ConfigError::~ConfigError() = default;

MetricsSink::~MetricsSink() = default;
void MetricsSink::Open(const std::string&) {}
SinkState MetricsSink::Poll() { return {}; }
void MetricsSink::Close(std::chrono::milliseconds) {}

}  // namespace rankscope
