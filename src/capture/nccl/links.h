#pragma once

#include <bitset>
#include <cstdint>
#include <map>

#include "capture/nccl/events.h"

namespace rankscope::nccl_plugin {

/// Sums one member's network steps for each peer, into a row a second.
class Links {
 public:
  Links(rankscope_comm* comm, int one_in) : comm_(comm), one_in_(one_in) {}

  void Posted(const Step& step);
  void Done(const Step& step);

  /// Publishes the sums that began before `before_ns`.
  void Publish(std::int64_t before_ns);

  /// When the ends of steps may have been lost.
  void ForgetOpen();

 private:
  struct Link {
    // Steps overlap, within a channel and across them, so the link is timed and not each step.
    std::bitset<kLanes> on_their_way;
    std::int64_t busy_since_ns = 0;
    std::int64_t open_bytes = 0;  ///< Of the steps that are on their way.
    rankscope_link row = RANKSCOPE_LINK_INIT;
  };

  rankscope_comm* comm_;
  int one_in_;
  std::map<std::int32_t, Link> by_peer_;
};

}  // namespace rankscope::nccl_plugin
