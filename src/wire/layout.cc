#include "wire/layout.h"

namespace rankscope::internal {

const char RANKSCOPE_LAYOUT_MARK = 0;

}  // namespace rankscope::internal
