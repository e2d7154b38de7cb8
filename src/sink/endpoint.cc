#include "sink/endpoint.h"

#include <sys/un.h>
#include <zmq.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "base/collectors.h"
#include "base/format.h"
#include "rankscope/config.h"

namespace rankscope::internal {
namespace {

constexpr std::string_view kLettersAndDigits =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

bool Only(std::string_view text, std::string_view also) {
  return text.find_first_not_of(std::string(kLettersAndDigits).append(also)) == text.npos;
}

Endpoint ParseTcp(std::string_view address) {
  if (address.find("://") != address.npos) throw ConfigError("put commas between endpoints");
  const std::size_t colon = address.rfind(':');
  if (colon == address.npos || address.back() == ']') {
    throw ConfigError("no port; use tcp://host:port, ipc://path or file://folder");
  }
  const std::string_view port = address.substr(colon + 1);
  std::string_view host = address.substr(0, colon);
  Endpoint endpoint;
  const auto result = std::from_chars(port.data(), port.data() + port.size(), endpoint.port);
  if (result.ptr != port.data() + port.size() || endpoint.port < 1 || endpoint.port > 65535) {
    throw ConfigError(Format("the port \"{}\" is not a number from 1 to 65535", port));
  }
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || !Only(host, bracketed ? ":.%-_" : ".-_")) {
    throw ConfigError(Format(
        "\"{}\" is not a host; give the collector's name or address (IPv6 in brackets)", host));
  }
  endpoint.target = host;
  return endpoint;
}

}  // namespace

Endpoint Endpoint::Parse(const std::string& text) {
  const std::size_t mark = text.find("://");
  if (mark == std::string::npos) return ParseTcp(text);
  const std::string scheme = text.substr(0, mark);
  const std::string rest = text.substr(mark + 3);
  if (scheme == "tcp") return ParseTcp(rest);
  if (scheme != "ipc" && scheme != "file") {
    throw ConfigError(Format("unknown scheme \"{}\"; use tcp://, ipc:// or file://", scheme));
  }
  if (rest.empty()) throw ConfigError(Format("no path after {}://", scheme));
  constexpr std::size_t kLongestSocketPath = sizeof(sockaddr_un::sun_path) - 1;
  if (scheme == "ipc" && rest.size() > kLongestSocketPath) {
    throw ConfigError(Format("a socket's path has at most {} bytes", kLongestSocketPath));
  }
  return {scheme == "ipc" ? Scheme::kIpc : Scheme::kFile, rest, 0};
}

void CheckEndpoints(const char* lead, const std::string& text) {
  const std::vector<std::string> entries = SplitEndpoints(text);
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    try {
      if (entry->empty()) throw ConfigError("it is empty");
      if (Endpoint::Parse(*entry).scheme == Endpoint::Scheme::kFile && entries.size() > 1) {
        throw ConfigError("a list holds only collectors: tcp:// and ipc://");
      }
      if (std::find(entries.begin(), entry, *entry) != entry)
        throw ConfigError("it is listed twice");
    } catch (const ConfigError& error) {
      // A whole list could push the cause out of a warning.
      const std::string place =
          entries.size() == 1
              ? ""
              : Format(" (entry {} of {})", entry - entries.begin() + 1, entries.size());
      throw ConfigError(Format("{}\"{}\"{}: {}", lead, *entry, place, error.what()));
    }
  }
}

std::string DecodeKey(const std::string& text) {
  std::string key(32, '\0');
  auto* bytes = reinterpret_cast<std::uint8_t*>(key.data());
  bool valid = false;
  if (text.size() == 40) {
    valid = Only(text, ".-:+=^!/*?&<>()[]{}@%$#") && zmq_z85_decode(bytes, text.c_str()) != nullptr;
  } else if (text.size() == 64) {
    valid = true;
    for (std::size_t i = 0; i < key.size(); ++i) {
      const char* digits = text.data() + 2 * i;
      valid &= std::from_chars(digits, digits + 2, bytes[i], 16).ptr == digits + 2;
    }
  }
  if (!valid) throw ConfigError("not a CURVE key; give 40 characters of Z85, or 64 hex digits");
  if (zmq_has("curve") == 0) throw ConfigError("this libzmq was built without CURVE");
  return key;
}

}  // namespace rankscope::internal
