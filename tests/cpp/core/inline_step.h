#pragma once

#include "rankscope/scope.h"

namespace rankscope::test {

[[gnu::always_inline]] inline void InlineStep() {
  { RANKSCOPE_SCOPE("forward"); }
  { RANKSCOPE_SCOPE("backward"); }
}

void InlineStepFromAnotherFile();

}  // namespace rankscope::test
