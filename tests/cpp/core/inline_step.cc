// This file meets the header's scopes with another value of __COUNTER__ than scope_test.cc does.
static_assert(__COUNTER__ == 0);

#include "cpp/core/inline_step.h"

void rankscope::test::InlineStepFromAnotherFile() { InlineStep(); }
