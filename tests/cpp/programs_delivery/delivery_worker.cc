// Records scopes for the delivery tests, and prints its totals as one line of JSON.
//
//   steps N   N scopes whose `step` counts from 0
//   paced N   the same, N each millisecond, until stdin ends
//   stuck N   the same N, delivered; then a scope that stays open until stdin ends
//   flood N   N plain scopes, as fast as it can
//   named A…  one scope named after each argument

#include <poll.h>
#include <rankscope/rankscope.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace {

void RecordSteps(std::int64_t first, std::int64_t count) {
  for (std::int64_t step = first; step < first + count; ++step) {
    rankscope::Context context;
    context.step = step;
    const rankscope::ContextScope tags(context);
    RANKSCOPE_SCOPE("step");
  }
}

bool StdinEnds(int timeout_ms) {
  pollfd input{0, POLLIN, 0};
  return poll(&input, 1, timeout_ms) > 0;
}

std::int64_t PeakResidentKib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  std::int64_t kib = 0;
  status >> kib;
  return kib;
}

void Record(rankscope::Recorder& recorder, const std::vector<std::string>& args) {
  const std::string& mode = args.at(0);
  if (mode == "named") {
    for (std::size_t i = 1; i < args.size(); ++i) const rankscope::ScopedTimer timer(args[i]);
    return;
  }
  const std::int64_t count = std::stoll(args.at(1));
  if (mode == "flood") {
    for (std::int64_t i = 0; i < count; ++i) {
      RANKSCOPE_SCOPE("flood");
    }
  } else if (mode == "paced") {
    std::cout << "recording" << std::endl;
    for (std::int64_t step = 0; !StdinEnds(1); step += count) RecordSteps(step, count);
  } else {
    RecordSteps(0, count);
  }
  if (mode == "stuck") {
    RANKSCOPE_SCOPE("stuck");
    std::cout << (recorder.Flush(std::chrono::minutes(1)) ? "delivered" : "late") << std::endl;
    StdinEnds(-1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const std::string source = recorder.source();
  const std::int64_t before_kib = PeakResidentKib();
  Record(recorder, {argv + 1, argv + argc});

  const auto stopping = std::chrono::steady_clock::now();
  const rankscope::RowTotals totals = recorder.Stop();
  const std::chrono::duration<double> stop = std::chrono::steady_clock::now() - stopping;
  std::cout << R"({"source": ")" << source << R"(", "recorded": )" << totals.recorded
            << R"(, "delivered": )" << totals.delivered << R"(, "unconfirmed": )"
            << totals.unconfirmed << R"(, "grew_kib": )" << PeakResidentKib() - before_kib
            << R"(, "stop_s": )" << stop.count() << R"(, "dropped": {)";
  const char* separator = "";
  for (const auto& [reason, rows] : totals.dropped_by_reason) {
    if (rows == 0) continue;
    std::cout << separator << '"' << reason << "\": " << rows;
    separator = ", ";
  }
  std::cout << "}}\n";
}
