#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "capture/nccl/events.h"

namespace rankscope::nccl_plugin {

/// Entries in the order of their `ticket`. Unlike a deque, it allocates only to grow.
template <typename Entry>
class Ledger {
 public:
  Entry& Add(const Entry& entry) {
    if (entries_.size() == entries_.capacity() && 2 * first_ >= entries_.size()) {
      entries_.erase(entries_.begin(), begin());
      first_ = 0;
    }
    return entries_.emplace_back(entry);
  }

  Entry* Find(Ticket ticket) {
    const auto found = std::partition_point(
        begin(), end(), [&](const Entry& entry) { return entry.ticket < ticket; });
    return found != end() && found->ticket == ticket ? &*found : nullptr;
  }

  void PopFront() { ++first_; }
  Entry& front() { return entries_[first_]; }
  Entry& back() { return entries_.back(); }
  auto begin() { return entries_.begin() + static_cast<std::ptrdiff_t>(first_); }
  auto end() { return entries_.end(); }
  std::size_t size() const { return entries_.size() - first_; }
  bool empty() const { return size() == 0; }

 private:
  std::vector<Entry> entries_;
  std::size_t first_ = 0;
};

}  // namespace rankscope::nccl_plugin
