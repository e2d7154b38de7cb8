#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "rankscope/export.h"

namespace rankscope {

/// A registered name: four bytes, valid for the life of the process.
///
/// The text is copied the first time it is seen; after that, making a Name is a lock-free look-up.
/// Text over 1 KiB is cut and ends in "…". After 65,536 names, new ones all become "(overflow)",
/// so keep ids out of names and put them in a Context.
class RANKSCOPE_API Name {
 public:
  constexpr Name() noexcept = default;

  template <typename Text,
            typename = std::enable_if_t<std::is_convertible_v<const Text&, std::string_view>>>
  Name(const Text& text) noexcept {
    if constexpr (std::is_pointer_v<Text>) {
      if (text == nullptr) return;
    }
    id_ = Register(text);
  }

  std::string_view text() const noexcept;
  constexpr bool empty() const noexcept { return id_ == 0; }

  /// Equal for equal text, within this process only.
  constexpr std::uint32_t id() const noexcept { return id_; }

  friend constexpr bool operator==(Name a, Name b) noexcept { return a.id_ == b.id_; }
  friend constexpr bool operator!=(Name a, Name b) noexcept { return a.id_ != b.id_; }

 private:
  static std::uint32_t Register(std::string_view text) noexcept;

  std::uint32_t id_ = 0;
};

}  // namespace rankscope
