#include "monitor/sources/nvidia_smi.h"

#include <sys/wait.h>

#include <algorithm>
#include <system_error>

#include "base/clock.h"
#include "base/format.h"
#include "monitor/child.h"

namespace rankscope::monitor {

using internal::Format;

std::string NvidiaSmi::Read(Sample& sample) {
  Captured result;
  try {
    do {
      const std::string query = Format("--query-gpu={}", internal::Join(fields_, ","));
      result = Capture({program_, query, "--format=csv"}, timeout_, cancelled_);
    } while (!result.killed && DropUnknownField(result.output));
  } catch (const std::system_error& error) {
    return error.code() == std::errc::no_such_file_or_directory ? std::string(kNotInstalled)
                                                                : error.code().message();
  }
  if (result.killed) return "killed, since it did not finish";

  // With one GPU at fault it fails, but may still list the others.
  const std::string_view complaint = ParseSmiTable(result.output, internal::NowNs(), sample);
  if (!sample.gpus.empty()) {
    if (!complaint.empty()) sample.AddNote("nvidia-smi", Note::Kind::kProblem, complaint);
    return {};
  }
  if (!complaint.empty()) return std::string(complaint);
  if (WIFSIGNALED(result.status)) return Format("ended by signal {}", WTERMSIG(result.status));
  return Format("no readings, exit status {}", WEXITSTATUS(result.status));
}

bool NvidiaSmi::DropUnknownField(std::string_view output) {
  const auto refused = std::find_if(fields_.begin(), fields_.end(), [&](const std::string& field) {
    return output.find('"' + field + "\" is not a valid field") != std::string_view::npos;
  });
  if (refused == fields_.end()) return false;
  fields_.erase(refused);
  return true;
}

}  // namespace rankscope::monitor
