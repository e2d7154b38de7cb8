#include "monitor/text.h"

#include <cmath>
#include <cstdlib>
#include <system_error>
#include "base/format.h"

namespace rankscope::monitor {

using internal::Format;

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> Split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + separator.size());
  }
}

std::string Printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c >= ' ' && c <= '~') {
      result += c;
    } else {
      result += Format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return result;
}

std::optional<double> TakeNumber(std::string_view& text) {
  // The monitor never sets a locale, so strtod's decimal point is '.'.
  const std::string digits(text.substr(0, text.find_first_not_of("0123456789.")));
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (digits.empty() || *end != '\0' || !std::isfinite(value)) return std::nullopt;
  text.remove_prefix(digits.size());
  return value;
}

std::string ErrorText(int error) { return std::generic_category().message(error); }

}  // namespace rankscope::monitor
