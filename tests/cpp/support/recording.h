#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "rankscope/memory_sink.h"
#include "rankscope/recorder.h"

namespace rankscope::test {

inline constexpr std::chrono::seconds kPatience{30};

/// Waits until `condition()` holds. False if it never did.
template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// A Recorder that writes into a MemorySink.
struct Recording {
  explicit Recording(Config config = {}) : recorder(WithSink(std::move(config))) {}

  /// A table's rows after a Flush, which also sends a fresh heartbeat.
  std::vector<MemorySink::Row> Rows(const std::string& table) {
    recorder.Flush(kPatience);
    return sink->Rows(table);
  }

  std::shared_ptr<MemorySink> sink = std::make_shared<MemorySink>();
  Recorder recorder;

 private:
  Config WithSink(Config config) const {
    config.sink = sink;
    config.exit_timeout = kPatience;
    return config;
  }
};

}  // namespace rankscope::test
