#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "rankscope/name.h"
#include "rankscope/op_id.h"
#include "record/attributes.h"

namespace rankscope::internal {

inline constexpr std::uint32_t kMaxOpenOperations = 16384;

/// What is known of an operation from its start.
struct OperationStart {
  OpId op;
  std::int64_t start_ns;
  Name name;
  std::int32_t rank;
};

/// An open operation. It lives in a pooled slot, not in a ring, because it may change threads.
class OperationSlot {
 public:
  /// Null when too many are open. Lock-free; it allocates only when more are open than ever before.
  static OperationSlot* Open(const OperationStart& start) noexcept;

  /// Holder only. False if a stopping Recorder, or a fork, has ended the operation already.
  bool Close(OperationStart& start) noexcept;

  /// Holder only, after Close.
  void Free() noexcept;

  /// Any thread. With `close`, what is visited has ended: its holder will not record it.
  static void VisitOpen(bool close, const std::function<void(const OperationStart&)>& visit);

  /// Whether any holder is between Close and Free.
  static bool AnyClosing() noexcept;

  static std::size_t PoolBytes() noexcept;

  // The holder's alone.
  std::int64_t bytes = 0;
  Attributes attributes;

 private:
  static OperationSlot* Take() noexcept;
  OperationStart ReadStart() const noexcept;

  // Odd while open. A reader that sees one value before and after `start_` has a whole copy.
  std::atomic<std::uint64_t> version_{0};
  std::array<std::atomic<std::uint64_t>, sizeof(OperationStart) / 8> start_{};
  std::uint32_t number_ = 0;  // Its index plus one.
  std::atomic<std::uint32_t> next_free_{0};
};

/// In the child of a fork: the open operations are the parent's to record.
void ForgetOpenOperations() noexcept;

}  // namespace rankscope::internal
