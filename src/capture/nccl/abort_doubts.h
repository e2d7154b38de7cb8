#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "capture/nccl/call.h"

namespace rankscope::nccl_plugin {

/// An aborted kernel can stamp its end like any other. So a call that took unusually long, and
/// those after it, are held back here until the communicator is seen to live on.
class AbortDoubts {
 public:
  /// For each call that ends. False if there is no doubt about it.
  bool Hold(const Call& call) {
    const std::int64_t ns = call.row.duration_ns;
    const bool unusual = ns >= kMayBeAbortedNs && (ns / 2 > longest_ns_ || ns >= kAlwaysUnusualNs);
    longest_ns_ = std::max(longest_ns_, ns);
    if (unusual || !held_.empty()) held_.push_back(call);
    return !held_.empty();
  }

  /// No abort has ended the held calls if `later` was enqueued after the first had ended.
  bool ClearedBy(const Call& later) const {
    if (held_.empty()) return false;
    const Call& first = held_.front();
    const std::int64_t enqueue_ns = later.row.enqueue_ns;
    return enqueue_ns > first.heard_ns || enqueue_ns - first.row.start_ns > first.row.duration_ns;
  }

  /// Whether NCCL would have told of an abort by now. It does so only after it has closed every
  /// connection, which is slow in a large job. Such a job has a long timeout, and a row that took
  /// minutes can afford to come late.
  bool Expired(std::int64_t now_ns) const {
    if (held_.empty()) return false;
    const Call& first = held_.front();
    return now_ns - first.heard_ns >
           std::clamp(first.row.duration_ns / 10, 2 * kSecondNs, 60 * kSecondNs);
  }

  std::vector<Call>& held() { return held_; }

 private:
  static constexpr std::int64_t kMayBeAbortedNs = 100 * kMillisecondNs;
  static constexpr std::int64_t kAlwaysUnusualNs = 5 * kSecondNs;

  std::vector<Call> held_;
  std::int64_t longest_ns_ = 0;
};

}  // namespace rankscope::nccl_plugin
