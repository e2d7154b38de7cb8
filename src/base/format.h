#pragma once

// Text formatting. Only format.cc compiles fmt's formatter, which takes seconds in each file.

// fmt's own assertions would need a function that lives in its library.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/core.h>

#include <string>
#include <string_view>

#include "rankscope/export.h"

namespace rankscope::internal {

RANKSCOPE_API std::string FormatList(std::string_view pattern, fmt::format_args values);

/// As fmt::format, for numbers and text.
template <typename... Values>
std::string Format(std::string_view pattern, const Values&... values) {
  return FormatList(pattern, fmt::make_format_args(values...));
}

template <typename Range>
std::string Join(const Range& values, std::string_view separator) {
  std::string text;
  std::string_view lead;
  for (const auto& value : values) {
    text += Format("{}{}", lead, value);
    lead = separator;
  }
  return text;
}

}  // namespace rankscope::internal
