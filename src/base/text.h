#pragma once

#include <cstddef>
#include <cstring>
#include <string_view>

namespace rankscope::internal {

/// Copies `text` to `out`, which has room for `limit` bytes, and returns the size. Text that is too
/// long is cut between two characters and ends in "…".
inline std::size_t CopyCut(std::string_view text, char* out, std::size_t limit) noexcept {
  if (text.size() <= limit) {
    if (!text.empty()) std::memcpy(out, text.data(), text.size());
    return text.size();
  }
  constexpr std::string_view kMark = "\xE2\x80\xA6";
  std::size_t size = limit - kMark.size();
  for (int step = 0; step < 3 && (text[size] & 0xC0) == 0x80; ++step) --size;
  std::memcpy(out, text.data(), size);
  std::memcpy(out + size, kMark.data(), kMark.size());
  return size + kMark.size();
}

}  // namespace rankscope::internal
