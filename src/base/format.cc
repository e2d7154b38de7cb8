#define FMT_HEADER_ONLY 1
#include "base/format.h"

namespace rankscope::internal {

std::string FormatList(std::string_view pattern, fmt::format_args values) {
  return fmt::vformat(pattern, values);
}

}  // namespace rankscope::internal
