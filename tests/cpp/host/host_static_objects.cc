// Records before main and after it, both outside a static Recorder's life and inside it.

#include "rankscope/rankscope.h"

namespace {

struct Timed {
  explicit Timed(const char* text) : name(text) { Record(); }
  ~Timed() { Record(); }

  void Record() const {
    const rankscope::ScopedTimer timer(name);
    const rankscope::Communicator comm(name, 1, 0, 1);
    rankscope::Counter("calls").Add();
    rankscope::TakeSnapshot();
  }

  const char* name;
};

const Timed outside("outside");
const rankscope::Recorder recorder(rankscope::Config::FromEnv());
const Timed inside("inside");

}  // namespace

int main() { RANKSCOPE_SCOPE("main"); }
