#include "rankscope/rankscope.h"

extern "C" void Record() {
  // Never destroyed, so the rows are still in the ring when the plugin is closed.
  static const auto* recorder = new rankscope::Recorder(rankscope::Config::FromEnv());
  if (recorder->active()) {
    RANKSCOPE_SCOPE("a literal in the plugin");
  }
}
