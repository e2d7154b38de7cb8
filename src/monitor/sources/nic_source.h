#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "monitor/ports.h"
#include "monitor/sample.h"
#include "monitor/sources/byte_counter.h"

namespace rankscope::monitor {

/// Reads the byte counters of a set of ports, and looks for new ports every two seconds.
class NicSource : public Source {
 public:
  explicit NicSource(std::function<std::vector<Port>()> find,
                     std::function<std::int64_t()> now_ns = internal::NowNs)
      : find_(std::move(find)), now_ns_(std::move(now_ns)) {}

  void Read(Sample& sample) override;

 private:
  struct Watched {
    Port port;
    ByteCounter rx{};
    ByteCounter tx{};
    bool was_too_fast = false;
  };

  void FindPorts();
  void ReadPort(Watched& watched, Sample& sample);

  std::function<std::vector<Port>()> find_;
  std::function<std::int64_t()> now_ns_;
  std::optional<std::int64_t> found_ns_;
  std::vector<Watched> watched_;
};

}  // namespace rankscope::monitor
