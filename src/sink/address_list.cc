#include "sink/address_list.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <stdexcept>

#include "base/clock.h"
#include "base/format.h"
#include "base/thread.h"

namespace rankscope::internal {
namespace {

/// Thousands of ranks whose collector is down must not flood the name server.
constexpr std::int64_t kLookupIntervalNs = 5 * kSecondNs;

bool IsNumeric(const std::string& host) {
  in_addr address{};
  return host.find(':') != std::string::npos || inet_pton(AF_INET, host.c_str(), &address) == 1;
}

}  // namespace

std::vector<std::string> ResolveHost(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    throw std::runtime_error(gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      addresses.emplace_back(text.data());
    }
  }
  // IPv4 first: a cluster's IPv6 addresses are often only link-local.
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const std::string& text) { return text.find(':') == text.npos; });
  return addresses;
}

struct AddressList::Lookup {
  std::vector<std::string> addresses;
  std::string problem;
  std::atomic<bool> done{false};
};

AddressList::AddressList(Endpoint endpoint, Resolver resolver)
    : endpoint_(std::move(endpoint)), resolver_(std::move(resolver)) {
  if (endpoint_.scheme == Endpoint::Scheme::kIpc) {
    // The host may change its directory before the next connection. "@" marks an abstract name.
    const std::string whole = std::filesystem::absolute(endpoint_.target).string();
    const bool usable = endpoint_.target[0] != '@' && whole.size() < sizeof(sockaddr_un::sun_path);
    fixed_ = "ipc://" + (usable ? whole : endpoint_.target);
  } else if (IsNumeric(endpoint_.target)) {
    fixed_ = ToZmq(endpoint_.target);
  }
}

std::string AddressList::ToZmq(const std::string& address) const {
  return address.find(':') == std::string::npos ? Format("tcp://{}:{}", address, endpoint_.port)
                                                : Format("tcp://[{}]:{}", address, endpoint_.port);
}

std::optional<std::string> AddressList::Next() {
  if (fixed_) return fixed_;
  if (lookup_ && lookup_->done.load(std::memory_order_acquire)) {
    problem_ = lookup_->problem;
    if (!lookup_->addresses.empty()) {
      addresses_ = lookup_->addresses;
      next_ = 0;
    }
    lookup_.reset();
  }
  if (exhausted()) {
    next_ = 0;
    if (!lookup_ && NowNs() >= next_lookup_ns_) {
      next_lookup_ns_ = NowNs() + kLookupIntervalNs;
      auto lookup = std::make_shared<Lookup>();
      StartThread("rankscope-dns", [lookup, resolver = resolver_, host = endpoint_.target] {
        try {
          lookup->addresses = resolver(host);
        } catch (const std::exception& error) {
          lookup->problem = Format("cannot resolve \"{}\": {}", host, error.what());
        }
        lookup->done.store(true, std::memory_order_release);
      }).detach();
      lookup_ = std::move(lookup);
    }
  }
  if (addresses_.empty()) return std::nullopt;
  return ToZmq(addresses_[next_++]);
}

}  // namespace rankscope::internal
