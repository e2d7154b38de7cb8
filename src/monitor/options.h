#pragma once

#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/ports.h"

namespace rankscope::monitor {

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Options {
  std::chrono::nanoseconds interval = std::chrono::seconds(1);
  InterfaceFilter interfaces;
  std::string sysfs = "/sys";
  std::string out;
  int ready_fd = -1;
  std::vector<std::string> command;
  bool help = false;
  bool version = false;
};

std::string_view Usage();

/// `arguments` leaves out the program's name. Throws UsageError.
Options ParseOptions(const std::vector<std::string>& arguments);

}  // namespace rankscope::monitor
