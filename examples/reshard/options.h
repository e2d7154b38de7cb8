#pragma once

#include <string>

#include "faults.h"

namespace reshard {

enum class TransportChoice { kAuto, kSharedMemory, kNccl };

struct Options {
  std::string job_path;
  TransportChoice transport = TransportChoice::kAuto;
  bool share_gpu = false;
  int repeat = 1;
  Faults faults;
  bool help = false;
};

extern const char* const kUsage;

/// Throws std::runtime_error, which names the flag.
Options ParseOptions(int argc, char** argv);

/// Throws std::runtime_error if a fault is aimed at a rank that the job lacks.
void CheckRanks(const Options& options, int ranks);

}  // namespace reshard
