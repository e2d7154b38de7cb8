#pragma once

#include <string>

namespace rankscope::internal {

struct Endpoint {
  enum class Scheme { kTcp, kIpc, kFile };

  /// Throws ConfigError with the cause alone; the caller knows which setting it was.
  static Endpoint Parse(const std::string& text);

  Scheme scheme = Scheme::kTcp;
  std::string target;  ///< A host without brackets, or a path.
  int port = 0;
};

/// Checks one endpoint, or a list of collectors. Throws ConfigError, which begins with `lead`.
void CheckEndpoints(const char* lead, const std::string& text);

/// The 32 bytes of a CURVE key that is given as Z85 or hex. Throws ConfigError, as above.
std::string DecodeKey(const std::string& text);

}  // namespace rankscope::internal
