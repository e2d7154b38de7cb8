#pragma once

#include "monitor/sample.h"

namespace rankscope::monitor {

/// Writes a line for people for each reading.
class Printer : public Output {
 public:
  /// When nobody reads `fd` any more, the process is sent SIGPIPE.
  explicit Printer(int fd) : fd_(fd) {}

  void Write(const Sample& sample) override;

 private:
  int fd_;
};

}  // namespace rankscope::monitor
