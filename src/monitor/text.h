#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::monitor {

std::string_view Trim(std::string_view text);

/// Always at least one part.
std::vector<std::string_view> Split(std::string_view text, std::string_view separator);

inline bool StartsWith(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

/// `text` with every byte that is not printable ASCII written as \xNN.
std::string Printable(std::string_view text);

/// Takes a decimal number that is finite and not negative off the front of `text`.
std::optional<double> TakeNumber(std::string_view& text);

/// Null unless all of `text` is one integer that fits.
template <typename Integer>
std::optional<Integer> ParseInteger(std::string_view text, int base = 10) {
  Integer value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// The system's words for an errno value.
std::string ErrorText(int error);

}  // namespace rankscope::monitor
