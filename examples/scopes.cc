// Scopes, an operation, a counter and a wait:  rankscope run -- build/bin/example_scopes

#include <rankscope/rankscope.h>

#include <chrono>
#include <future>
#include <iostream>
#include <thread>

namespace {

void LoadBatch(rankscope::Context context) {
  const rankscope::ContextScope tags(context);  // A context belongs to a thread, so hand it on.
  RANKSCOPE_SCOPE("load_batch");
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  rankscope::Counter("loaded_bytes").Add(4096);
}

}  // namespace

int main() {
  // One a process. With RANKSCOPE_ENDPOINT unset it does nothing at all.
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());

  rankscope::Operation epoch("epoch", rankscope::OpId(42));
  epoch.SetAttribute("dataset", "example");
  const rankscope::WaitCounter input("input");

  rankscope::Context context;
  context.op = epoch.id();
  for (int step = 0; step < 10; ++step) {
    context.step = step;
    const rankscope::ContextScope tags(context);
    RANKSCOPE_SCOPE("step");
    auto batch = std::async(std::launch::async, LoadBatch, rankscope::CurrentContext());
    const auto wait = input.Measure();
    batch.get();
  }
  epoch.Finish();

  // Counters and waits can be read in the process too, with or without a collector.
  const rankscope::Snapshot snapshot = rankscope::TakeSnapshot();
  std::cout << "loaded " << snapshot.counters.at("loaded_bytes") << " bytes in "
            << snapshot.waits.at("input").calls << " waits\n"
            << snapshot.footprint.ToString() << "\n";
}
