#pragma once

#include <cstdint>
#include <optional>

#include "gpu/device.h"
#include "gpu/driver.h"
#include "gpu/slot.h"
#include "record/drops.h"

namespace rankscope::internal::gpu {

/// The stream to time.
struct Target {
  CUstream stream = nullptr;  ///< Never 0: the caller has turned that into a special handle.
  int ordinal = -1;  ///< The GPU that a special handle means. By default, the current context's.
};

/// While it lives, this thread may record events on the target.
///
/// A green context may be current on only one thread, so the library never makes one current. Its
/// streams are timed with events of the device's primary context.
class StreamBinding {
 public:
  explicit StreamBinding(const Target& target) noexcept;

  /// The stream is capturing a graph, or was until that was invalidated.
  bool capturing() const noexcept { return capturing_; }

  /// These two give null if they cannot, and `problem` then says why.
  Device* OpenDevice() noexcept;
  Slot* TakeSlot() noexcept;
  Drop problem() const noexcept { return problem_.value_or(Drop::kGpuError); }

  /// Only once the stream is known to be capturing, or to have a device.
  const Driver& driver() const noexcept { return *driver_; }
  CUstream stream() const noexcept { return stream_; }

 private:
  CUresult Bind(const Target& target) noexcept;

  CUstream stream_;
  const Driver* driver_ = nullptr;
  CUcontext context_ = nullptr;
  CUcontext green_ = nullptr;  // As Slot::green.
  std::optional<ContextBinding> binding_;
  bool capturing_ = false;
  Device* device_ = nullptr;
  std::optional<std::int64_t> stream_id_;
  std::optional<Drop> problem_;
};

}  // namespace rankscope::internal::gpu
