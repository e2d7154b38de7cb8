#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rankscope/name.h"

namespace rankscope::internal {

inline constexpr std::size_t kMaxNameBytes = 1024;
inline constexpr std::uint32_t kMaxNames = 65536;

/// Ids are below this: 0 is the empty name, 1 the overflow name, and the rest are the user's.
inline constexpr std::uint32_t kNameIdLimit = kMaxNames + 2;

/// The empty name for a number that is no name's id.
Name NameOf(std::uint32_t id) noexcept;

/// Lives for ever, and is followed by a NUL.
std::string_view NameText(std::uint32_t id) noexcept;

/// How often a new name found the table full.
std::uint64_t NameOverflows() noexcept;

std::size_t NameBytes() noexcept;

/// In the child of a fork: copies the names so far into its black box.
void BoxNames() noexcept;

/// For recovery, in a process that registers no names. `text` must stay.
void ReviveName(std::uint32_t id, std::string_view text) noexcept;

}  // namespace rankscope::internal
