#pragma once

#include <rankscope/rankscope.h>

#include <cstdint>
#include <numeric>
#include <vector>

#include "program.h"

namespace reshard {

/// One rank's memory, and its way to the other ranks. Only that rank's thread uses it.
/// An implementation times its own calls, since it knows whether they run on the host or a GPU.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Takes the rank's initial memory.
  virtual void Load(std::vector<std::uint8_t> memory) = 0;

  /// Runs the copies as one span called `name`.
  virtual void RunCopies(rankscope::Name name, const std::vector<Copy>& copies) = 0;

  /// Runs a step's sends and receives as one group.
  virtual void Exchange(const Step& step) = 0;

  /// Sums over all ranks. When it returns, this rank's earlier work is done.
  virtual std::uint64_t AllReduce(std::uint64_t value) = 0;

  /// Gives the memory back.
  virtual std::vector<std::uint8_t> Unload() = 0;
};

/// The context that names the pass behind a message. The step's other tags stay in force.
inline rankscope::Context OriginOf(const Message& message) {
  rankscope::Context context;
  context.origin = kOriginNames.at(static_cast<std::size_t>(message.origin));
  return context;
}

/// The members of the `world` communicator.
inline std::vector<int> AllRanks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace reshard
