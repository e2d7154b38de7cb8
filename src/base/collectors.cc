#include "base/collectors.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>

#include "base/format.h"

namespace rankscope::internal {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::size_t kMostDigits = 18;

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

bool IsPath(std::string_view entry) {
  entry = Trim(entry);
  return entry.substr(0, 6) == "ipc://" || entry.substr(0, 7) == "file://";
}

/// FNV-1a. Its low bits mix poorly, and its high bits are slow to feel the last bytes.
std::uint64_t Hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return (hash ^ (hash >> 32U)) * 0x9e3779b97f4a7c15 >> 32U;
}

}  // namespace

std::vector<std::string> SplitEndpoints(std::string_view list) {
  std::vector<std::string> entries;
  std::size_t begin = 0;
  for (std::size_t at = list.find(','); at != list.npos; at = list.find(',', at + 1)) {
    const std::string_view entry = list.substr(begin, at - begin);
    const std::string_view rest = Trim(list.substr(at + 1));
    // A path may hold commas, so only a scheme ends it.
    if (IsPath(entry) && !IsPath(rest) && rest.substr(0, 6) != "tcp://") continue;
    entries.emplace_back(Trim(entry));
    begin = at + 1;
  }
  entries.emplace_back(begin == 0 ? list : Trim(list.substr(begin)));
  return entries;
}

std::size_t CollectorOfHost(std::string_view host, std::size_t count) {
  // Each `count` hosts in a row take one collector each. The hash turns each such block anew, so
  // that a job on every second or fourth node is spread too.
  const std::size_t last = host.substr(0, host.find('.')).find_last_of(kDigits);
  if (last == host.npos) return Hash(host) % count;
  const std::size_t end = last + 1;
  const std::size_t begin =
      std::max(host.find_last_not_of(kDigits, last) + 1, end - std::min(end, kMostDigits));
  std::uint64_t number = 0;
  std::from_chars(host.data() + begin, host.data() + end, number);
  const std::string block =
      Format("{}{}{}", host.substr(0, begin), number / count, host.substr(end));
  return (number + Hash(block)) % count;
}

std::string ChooseEndpoint(std::string_view list, std::optional<int> rank) {
  const std::vector<std::string> entries = SplitEndpoints(list);
  const char* spread = std::getenv("RANKSCOPE_SPREAD");
  if (spread == nullptr || std::string_view(spread) != "process") {
    return entries[CollectorOfHost(HostName(), entries.size())];
  }
  if (rank) return entries[static_cast<std::size_t>(*rank) % entries.size()];
  return entries[CollectorOfHost(Format("{}", getpid()), entries.size())];
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace rankscope::internal
