#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <zmq.hpp>

namespace rankscope::internal {

/// Memory for the copies that libzmq sends, used again for the reason that SparePayloads gives.
class SendBuffers {
 public:
  /// The message may outlive this object, and end on any thread.
  zmq::message_t Copy(std::string_view bytes) {
    if (bytes.size() < kLeastBytes) return {bytes.data(), bytes.size()};
    for (Shared& buffer : buffers_) {
      if (buffer && buffer->lent.load(std::memory_order_acquire)) continue;
      // Growing in place would double it.
      if (!buffer || buffer->bytes.capacity() < bytes.size()) buffer = std::make_shared<Buffer>();
      buffer->bytes.assign(bytes);
      auto loan = std::make_unique<Shared>(buffer);
      zmq::message_t message(buffer->bytes.data(), bytes.size(), HandBack, loan.get());
      (*loan.release())->lent.store(true, std::memory_order_relaxed);
      return message;
    }
    return {bytes.data(), bytes.size()};
  }

  /// Each is freed once libzmq is done with it.
  void Clear() noexcept { buffers_ = {}; }

 private:
  static constexpr std::size_t kLeastBytes = std::size_t{64} << 10;

  struct Buffer {
    std::string bytes;
    std::atomic<bool> lent{false};
  };
  using Shared = std::shared_ptr<Buffer>;

  static void HandBack(void* /*data*/, void* hint) noexcept {
    const std::unique_ptr<Shared> loan(static_cast<Shared*>(hint));
    (*loan)->lent.store(false, std::memory_order_release);
  }

  std::array<Shared, 10> buffers_;  // The socket's queue, and what is on its way in and out.
};

}  // namespace rankscope::internal
