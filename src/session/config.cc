#include "rankscope/config.h"

#include <charconv>
#include <climits>
#include <cstdlib>
#include <initializer_list>

#include "base/format.h"
#include "base/notices.h"
#include "session/config_limits.h"
#include "sink/endpoint.h"

namespace rankscope {
namespace {

using internal::Format;

/// Empty when unset: `VARIABLE= command` is a common way to clear one.
std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The first of `names` that is set. Only the first name is ours: a launcher's variable that holds
/// something else is passed over, since other programs use names like RANK too.
std::optional<int> Number(std::initializer_list<const char*> names, std::size_t least,
                          std::size_t most) {
  for (const char* name : names) {
    const std::string text = Variable(name);
    if (text.empty()) continue;
    std::size_t value = 0;
    const char* end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, value);
    if (result.ec == std::errc() && result.ptr == end && value >= least && value <= most) {
      return static_cast<int>(value);
    }
    const std::string cause =
        Format("{}=\"{}\": not a whole number from {} to {}", name, text, least, most);
    if (name == *names.begin()) throw ConfigError(cause);
    if (!Variable("RANKSCOPE_ENDPOINT").empty()) internal::Warn(cause + ". It is ignored.");
  }
  return std::nullopt;
}

/// An error does not show the key.
std::string Key() {
  std::string text = Variable("RANKSCOPE_KEY");
  try {
    if (!text.empty()) internal::DecodeKey(text);
  } catch (const ConfigError& error) {
    throw ConfigError(Format("RANKSCOPE_KEY: {}", error.what()));
  }
  return text;
}

Config ReadEnvironment() {
  using namespace internal;
  Config config;
  config.endpoint = Variable("RANKSCOPE_ENDPOINT");
  if (!config.endpoint.empty()) CheckEndpoints("RANKSCOPE_ENDPOINT=", config.endpoint);
  const std::string spread = Variable("RANKSCOPE_SPREAD");
  if (!spread.empty() && spread != "host" && spread != "process") {
    throw ConfigError(Format("RANKSCOPE_SPREAD=\"{}\": neither host nor process", spread));
  }
  config.nvtx = Number({"RANKSCOPE_NVTX"}, 0, 1) == 1;
  config.key = Key();
  config.spool = Variable("RANKSCOPE_SPOOL");
  if (std::string role = Variable("RANKSCOPE_ROLE"); !role.empty()) config.role = std::move(role);
  config.rank = Number(
      {"RANKSCOPE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"},
      0, INT_MAX);
  config.attempt =
      Number({"RANKSCOPE_ATTEMPT", "SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"}, 0, INT_MAX)
          .value_or(0);
  if (const auto mb = Number({"RANKSCOPE_BUFFER_MB"}, 1, kMaxBufferBytes >> 20)) {
    config.buffer_bytes = static_cast<std::size_t>(*mb) << 20;
  }
  if (const auto kb = Number({"RANKSCOPE_RING_KB"}, kMinRingBytes >> 10, kMaxRingBytes >> 10)) {
    config.ring_bytes = static_cast<std::size_t>(*kb) << 10;
  }
  if (const auto ms = Number({"RANKSCOPE_EXIT_MS"}, 0, INT_MAX)) {
    config.exit_timeout = std::chrono::milliseconds(*ms);
  }
  return config;
}

}  // namespace

Config Config::FromEnv() {
  Config config;
  try {
    config = ReadEnvironment();
  } catch (const ConfigError& error) {
    internal::Warn(Format("{}. Telemetry is off.", error.what()));
  }
  config.throw_on_error = false;
  return config;
}

}  // namespace rankscope
