#include "rankscope/op_id.h"

#include <charconv>

#include "base/random.h"

namespace rankscope {
namespace {

/// Where each of a UUID's bytes begins in its text.
constexpr std::array<std::uint8_t, 16> kBytePlaces = {0,  2,  4,  6,  9,  11, 14, 16,
                                                      19, 21, 24, 26, 28, 30, 32, 34};
constexpr std::array<std::uint8_t, 4> kDashPlaces = {8, 13, 18, 23};

template <typename Number>
bool ReadWhole(std::string_view text, Number& number, int base) noexcept {
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, base);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

OpId OpId::FromUuid(const std::array<std::uint8_t, 16>& bytes) noexcept {
  OpId id;
  id.form_ = Form::kUuid;
  for (std::size_t i = 0; i < 8; ++i) {
    id.high_ = id.high_ << 8 | bytes[i];
    id.low_ = id.low_ << 8 | bytes[8 + i];
  }
  return id;
}

OpId OpId::Random() noexcept {
  OpId id;
  id.form_ = Form::kUuid;
  id.high_ = (internal::RandomBits() & ~std::uint64_t{0xF000}) | 0x4000;  // Version 4.
  id.low_ = internal::RandomBits() >> 2 | std::uint64_t{1} << 63;         // Variant 1.
  return id;
}

std::optional<OpId> OpId::Parse(std::string_view text) noexcept {
  if (std::uint64_t number = 0; ReadWhole(text, number, 10)) return OpId(number);
  if (text.size() != TextBuffer().size()) return std::nullopt;
  for (const std::size_t place : kDashPlaces) {
    if (text[place] != '-') return std::nullopt;
  }
  std::array<std::uint8_t, 16> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (!ReadWhole(text.substr(kBytePlaces[i], 2), bytes[i], 16)) return std::nullopt;
  }
  return FromUuid(bytes);
}

std::string_view OpId::Format(TextBuffer& buffer) const noexcept {
  if (form_ == Form::kNone) return {};
  if (form_ == Form::kNumber) {
    const char* end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), low_).ptr;
    return {buffer.data(), static_cast<std::size_t>(end - buffer.data())};
  }
  for (const std::size_t place : kDashPlaces) buffer[place] = '-';
  for (std::size_t i = 0; i < kBytePlaces.size(); ++i) {
    const std::uint64_t byte = (i < 8 ? high_ : low_) >> (56 - 8 * (i % 8));
    buffer[kBytePlaces[i]] = "0123456789abcdef"[byte >> 4 & 15];
    buffer[kBytePlaces[i] + 1] = "0123456789abcdef"[byte & 15];
  }
  return {buffer.data(), buffer.size()};
}

std::string OpId::ToString() const {
  TextBuffer buffer;
  return std::string(Format(buffer));
}

}  // namespace rankscope
