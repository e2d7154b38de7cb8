#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace rankscope::internal {

/// Keeps the memory of delivered batches for the next ones.
///
/// Freed, it would go back to the kernel and be faulted in again. That costs more than encoding
/// the rows, and each return interrupts the host's threads to flush their TLBs.
///
/// Each Take uses a spare or frees them all, so spares never add to the most that was held.
class SparePayloads {
 public:
  /// An empty string with room for `bytes`, and little more.
  std::string Take(std::size_t bytes) {
    std::string payload;
    if (!spares_.empty() && Suits(spares_.back(), bytes)) {
      payload = std::move(spares_.back());
      spares_.pop_back();
      payload.clear();
    } else {
      Clear();
      payload.reserve(bytes < kLeastBytes ? bytes : bytes + kSlackBytes);
    }
    return payload;
  }

  void Give(std::string payload) {
    if (payload.size() >= kLeastBytes) spares_.push_back(std::move(payload));
  }

  void Clear() noexcept { spares_.clear(); }

  std::size_t bytes() const noexcept {
    std::size_t sum = 0;
    for (const std::string& spare : spares_) sum += spare.capacity();
    return sum;
  }

 private:
  static constexpr std::size_t kLeastBytes = std::size_t{64} << 10;
  static constexpr std::size_t kSlackBytes = std::size_t{4} << 10;  // Full batches differ a little.

  static bool Suits(const std::string& spare, std::size_t bytes) noexcept {
    return bytes <= spare.capacity() && spare.capacity() <= bytes + 2 * kSlackBytes;
  }

  std::vector<std::string> spares_;
};

}  // namespace rankscope::internal
