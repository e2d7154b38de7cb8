#pragma once

#include "ship/journal.h"

namespace rankscope::internal {

/// Delivers what a process has left in its two files. It takes over this process's rings, names and
/// clock, and trusts memory that the dead one may have overwritten, so call it in a fork's child.
/// Throws.
void Recover(int journal_file, int box_file, const Ending& ending, bool replaced_program);

}  // namespace rankscope::internal
