#include "rankscope/status.h"

#include <array>

namespace rankscope {

std::string_view ToString(Status status) noexcept {
  static constexpr std::array<std::string_view, 6> kWords = {"ok",      "failed",     "threw",
                                                             "aborted", "unfinished", "cancelled"};
  const auto index = static_cast<std::size_t>(status);
  return index < kWords.size() ? kWords[index] : "";
}

}  // namespace rankscope
