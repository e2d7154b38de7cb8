#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace rankscope::internal {

using Json = nlohmann::json;

/// Compact JSON. Bytes that are not UTF-8 become U+FFFD.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rankscope::internal
