#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/mapping.h"

namespace rankscope::monitor {

using internal::Descriptor;

/// False, with errno set, if some of `bytes` were not written.
bool WriteAll(int fd, std::string_view bytes);

/// The content of one small file of sysfs.
struct Attribute {
  explicit Attribute(const std::string& path);

  /// Null unless the file holds one integer that is not negative.
  std::optional<std::int64_t> Count() const;

  /// Why the file gave no Count.
  std::string Problem() const;

  std::string text;  ///< Trimmed. Empty if the file cannot be read.
  int error = 0;
};

/// The names in a folder, with `card2` before `card10`. Empty if it cannot be read.
std::vector<std::string> ListFolder(const std::string& path);

bool Exists(const std::string& path);

/// Where a symbolic link points. Empty for anything else.
std::string LinkTarget(const std::string& path);

}  // namespace rankscope::monitor
