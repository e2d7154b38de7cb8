#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/sample.h"
#include "monitor/sources/smi_table.h"

namespace rankscope::monitor {

/// Asks nvidia-smi, one child at a time, for the fields that its driver knows.
class NvidiaSmi {
 public:
  static constexpr std::string_view kNotInstalled = "not on the PATH";

  explicit NvidiaSmi(std::string program = "nvidia-smi",
                     std::chrono::milliseconds timeout = std::chrono::seconds(15))
      : program_(std::move(program)), timeout_(timeout) {}

  /// Adds a row for each GPU. If there is none, returns the reason.
  std::string Read(Sample& sample);

  /// From any thread: kills the child, and lets no later one finish.
  void Cancel() { cancelled_ = true; }

 private:
  /// Stops asking for the field that `output` refuses, if it refuses one.
  bool DropUnknownField(std::string_view output);

  std::string program_;
  std::chrono::milliseconds timeout_;
  std::vector<std::string> fields_ = SmiFields();
  std::atomic<bool> cancelled_{false};
};

}  // namespace rankscope::monitor
