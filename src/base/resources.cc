#include "base/resources.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>
#include <vector>

#include "base/thread.h"

namespace rankscope::internal {
namespace {

int OpenPlaceholder() noexcept { return open("/", O_PATH | O_CLOEXEC); }

}  // namespace

void HoldClosedStandardDescriptors() noexcept {
  int descriptor = OpenPlaceholder();
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = OpenPlaceholder();
  if (descriptor >= 0) close(descriptor);
}

void CheckResources(int descriptors, int threads) {
  struct Held {
    ~Held() {
      for (const int descriptor : descriptors) close(descriptor);
      for (std::thread& thread : threads) thread.join();
    }
    std::vector<int> descriptors;
    std::vector<std::thread> threads;  // One that is not yet joined keeps its stack.
  } held;
  held.descriptors.reserve(descriptors);
  held.threads.reserve(threads);
  for (int i = 0; i < descriptors; ++i) {
    const int descriptor = OpenPlaceholder();
    if (descriptor < 0) throw std::system_error(errno, std::generic_category());
    held.descriptors.push_back(descriptor);
  }
  for (int i = 0; i < threads; ++i) held.threads.push_back(StartThread("rankscope", [] {}));
}

}  // namespace rankscope::internal
