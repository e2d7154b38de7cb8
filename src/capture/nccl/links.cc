#include "capture/nccl/links.h"

#include <algorithm>

namespace rankscope::nccl_plugin {

void Links::Posted(const Step& step) {
  constexpr std::uint64_t kMostStepBytes = std::uint64_t{1} << 40;
  Link& link = by_peer_[step.peer];
  if (link.on_their_way[step.lane] || step.bytes > kMostStepBytes) return;
  if (link.on_their_way.none()) link.busy_since_ns = step.time_ns;
  link.on_their_way[step.lane] = true;
  link.open_bytes += static_cast<std::int64_t>(step.bytes);
}

void Links::Done(const Step& step) {
  const auto found = by_peer_.find(step.peer);
  if (found == by_peer_.end() || !found->second.on_their_way[step.lane]) return;
  Link& link = found->second;
  rankscope_link& row = link.row;
  // A step takes its share of the open bytes: exact in the sum, and a call's steps are alike.
  const std::int64_t bytes = link.open_bytes / static_cast<std::int64_t>(link.on_their_way.count());
  const std::int64_t end_ns = std::max(step.time_ns, link.busy_since_ns);
  if (row.steps++ == 0) row.start_ns = link.busy_since_ns;
  row.duration_ns = std::max(row.duration_ns, end_ns - row.start_ns);
  row.bytes += bytes;
  row.busy_ns += end_ns - link.busy_since_ns;
  link.busy_since_ns = end_ns;
  link.open_bytes -= bytes;
  link.on_their_way[step.lane] = false;
}

void Links::Publish(std::int64_t before_ns) {
  for (auto& [peer, link] : by_peer_) {
    if (link.row.steps == 0 || link.row.start_ns >= before_ns) continue;
    link.row.peer = peer;
    link.row.one_in = one_in_;
    rankscope_link_add(comm_, &link.row);
    link.row = RANKSCOPE_LINK_INIT;
  }
}

void Links::ForgetOpen() {
  for (auto& [peer, link] : by_peer_) {
    link.on_their_way.reset();
    link.open_bytes = 0;
  }
}

}  // namespace rankscope::nccl_plugin
