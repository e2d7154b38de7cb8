#include "base/random.h"

#include <sys/random.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>

#include "base/clock.h"

namespace rankscope::internal {

std::uint64_t RandomBits() noexcept {
  std::uint64_t bits = 0;
  if (getrandom(&bits, sizeof(bits), GRND_NONBLOCK) == sizeof(bits)) return bits;
  // A sandbox may forbid the call: spread the time, the process and a counter over the word.
  static std::atomic<std::uint64_t> calls{0};
  for (const std::uint64_t part : {static_cast<std::uint64_t>(NowNs()),
                                   static_cast<std::uint64_t>(getpid()), calls.fetch_add(1)}) {
    bits = (bits ^ part) * 0x9E3779B97F4A7C15;
    bits ^= bits >> 29;
  }
  return bits;
}

}  // namespace rankscope::internal
