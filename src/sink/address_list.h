#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sink/endpoint.h"

namespace rankscope::internal {

/// A host's numeric addresses. It may block. Throws std::runtime_error with the cause.
using Resolver = std::function<std::vector<std::string>(const std::string& host)>;

std::vector<std::string> ResolveHost(const std::string& host);

/// The ZeroMQ addresses behind an endpoint, to be tried in turn. ZeroMQ by itself would only ever
/// try a name's first address. Names are looked up on a thread, so a slow server stalls nothing.
class AddressList {
 public:
  AddressList(Endpoint endpoint, Resolver resolver);

  /// The next address, or nullopt while there is none yet. After the last one a name is looked up
  /// again, since a restarted collector may have moved.
  std::optional<std::string> Next();

  /// Whether there is only ever one address.
  bool fixed() const noexcept { return fixed_.has_value(); }

  /// Whether Next has given out all addresses of the latest look-up.
  bool exhausted() const noexcept { return next_ == addresses_.size(); }

  /// Why the latest look-up failed, if it did.
  const std::string& problem() const noexcept { return problem_; }

 private:
  struct Lookup;

  std::string ToZmq(const std::string& address) const;

  Endpoint endpoint_;
  Resolver resolver_;
  std::optional<std::string> fixed_;
  std::shared_ptr<Lookup> lookup_;
  std::vector<std::string> addresses_;
  std::size_t next_ = 0;
  std::int64_t next_lookup_ns_ = 0;
  std::string problem_;
};

}  // namespace rankscope::internal
