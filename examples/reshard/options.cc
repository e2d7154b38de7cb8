#include "options.h"

#include <getopt.h>

#include <array>
#include <charconv>
#include <stdexcept>

#include "compiler.h"

namespace reshard {

const char* const kUsage = R"(Usage: reshard [JOB] [OPTION]...
Compiles a plan that moves tensors from one sharding to another, runs it, and verifies the bytes.
JOB is a job file; the default moves GPT-2 small over 4 ranks.

  --transport auto|shm|nccl  auto takes NCCL if there is a GPU for each rank, else shared memory
  --share-gpu                run NCCL on one GPU, to test it; the job must have one rank a node
  --repeat N                 run the plan N times
  --slow-rank R:MS           make rank R MS milliseconds late in every step
  --hang-rank R              stop rank R for ever, half-way through the plan
  --hang-pass NAME           stop the compiler for ever in route, pack, chunk or schedule

Example: rankscope run -- reshard --slow-rank 2:20
)";

namespace {

[[noreturn]] void Reject(const std::string& flag, const std::string& value,
                         const std::string& expected) {
  throw std::runtime_error("--" + flag + " \"" + value + "\": expected " + expected);
}

std::optional<int> WholeNumber(const std::string& text) {
  int number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end || number < 0) return std::nullopt;
  return number;
}

void Apply(const std::string& flag, const std::string& value, Options& options) {
  if (flag == "help") {
    options.help = true;
  } else if (flag == "transport") {
    if (value != "auto" && value != "shm" && value != "nccl") {
      Reject(flag, value, "auto, shm or nccl");
    }
    options.transport = value == "shm"    ? TransportChoice::kSharedMemory
                        : value == "nccl" ? TransportChoice::kNccl
                                          : TransportChoice::kAuto;
  } else if (flag == "share-gpu") {
    options.share_gpu = true;
  } else if (flag == "repeat") {
    options.repeat = WholeNumber(value).value_or(0);
    if (options.repeat == 0) Reject(flag, value, "a count of 1 or more");
  } else if (flag == "slow-rank") {
    const std::size_t colon = value.find(':');
    options.faults.slow_rank = WholeNumber(value.substr(0, colon));
    const auto ms = WholeNumber(colon == std::string::npos ? "" : value.substr(colon + 1));
    if (!options.faults.slow_rank || !ms) Reject(flag, value, "RANK:MILLISECONDS, such as 2:20");
    options.faults.slow_by = std::chrono::milliseconds(*ms);
  } else if (flag == "hang-rank") {
    options.faults.hang_rank = WholeNumber(value);
    if (!options.faults.hang_rank) Reject(flag, value, "a rank");
  } else {
    if (!IsPassName(value)) Reject(flag, value, "route, pack, chunk or schedule");
    options.faults.hang_pass = value;
  }
}

}  // namespace

Options ParseOptions(int argc, char** argv) {
  const std::array<option, 8> flags = {{{"help", no_argument, nullptr, 'h'},
                                        {"transport", required_argument, nullptr, 0},
                                        {"share-gpu", no_argument, nullptr, 0},
                                        {"repeat", required_argument, nullptr, 0},
                                        {"slow-rank", required_argument, nullptr, 0},
                                        {"hang-rank", required_argument, nullptr, 0},
                                        {"hang-pass", required_argument, nullptr, 0},
                                        {}}};
  Options options;
  for (;;) {
    int index = 0;
    const int found = getopt_long(argc, argv, ":h", flags.data(), &index);
    if (found == -1) break;
    const std::string word = argv[optind - 1];
    if (found == ':') throw std::runtime_error(word + " needs a value; see --help");
    if (found == '?') {
      const std::string flag = optopt != 0 ? std::string{'-', static_cast<char>(optopt)} : word;
      throw std::runtime_error("unknown option " + flag + "; see --help");
    }
    Apply(flags.at(index).name, optarg != nullptr ? optarg : "", options);
  }
  if (argc - optind > 1) throw std::runtime_error("expected one job file; see --help");
  options.job_path = optind < argc ? argv[optind] : RESHARD_DEFAULT_JOB;
  return options;
}

void CheckRanks(const Options& options, int ranks) {
  const auto check = [ranks](const std::string& flag, std::optional<int> rank) {
    if (rank >= ranks) {
      Reject(flag, std::to_string(*rank), "a rank from 0 to " + std::to_string(ranks - 1));
    }
  };
  check("slow-rank", options.faults.slow_rank);
  check("hang-rank", options.faults.hang_rank);
}

}  // namespace reshard
