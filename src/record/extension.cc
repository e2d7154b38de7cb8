#include "record/extension.h"

#include <array>
#include <atomic>

namespace rankscope::internal {
namespace {

std::array<std::atomic<Extension*>, 8> extensions;

}  // namespace

void AddExtension(Extension& extension) noexcept {
  for (std::atomic<Extension*>& place : extensions) {
    Extension* present = nullptr;
    if (place.compare_exchange_strong(present, &extension) || present == &extension) return;
  }
}

void ForEachExtension(const std::function<void(Extension&)>& visit) {
  for (const std::atomic<Extension*>& place : extensions) {
    if (Extension* extension = place.load()) visit(*extension);
  }
}

}  // namespace rankscope::internal
