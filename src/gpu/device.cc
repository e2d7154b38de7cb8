#include "gpu/device.h"

#include <utility>

namespace rankscope::internal::gpu {

void Device::Open(Identity identity) {
  slots_.Clear();
  placeholder_.store(nullptr);
  identity_ = std::move(identity);
  context_.store(identity_.context, std::memory_order_release);
  state_.store(State::kOpen, std::memory_order_release);
}

void Device::Fail() noexcept {
  State open = State::kOpen;
  state_.compare_exchange_strong(open, State::kFailed);
}

/// On a timer's thread, where a green context may be current, and a capture open.
template <typename Create>
CUresult Device::Creating(Create create) noexcept {
  const ContextBinding binding(driver_, identity_.context);
  if (binding.result() != CUDA_SUCCESS) return binding.result();
  const RelaxedCapture relaxed(driver_);
  return relaxed.result() == CUDA_SUCCESS ? create() : relaxed.result();
}

CUevent Device::Placeholder() noexcept {
  CUevent known = placeholder_.load();
  if (known != nullptr) return known;
  CUevent made = nullptr;
  if (Creating([&] { return driver_.event_create(&made, CU_EVENT_DEFAULT); }) != CUDA_SUCCESS) {
    return nullptr;
  }
  placeholder_.store(made);  // Of two threads that race, each keeps its own.
  return made;
}

Slot* Device::TakeSlot(CUresult& result) noexcept {
  result = CUDA_SUCCESS;
  Slot* slot = slots_.Take();
  if (slot == nullptr) return nullptr;
  if (slot->stop == nullptr) {
    result = Creating([&] { return CreateEvents(*slot); });
    if (result != CUDA_SUCCESS) {
      slots_.Give(slot);
      return nullptr;
    }
  }
  slot->device = this;
  slot->ending = {};
  slot->beside_previous = false;
  slot->phase.store(Slot::Phase::kNew, std::memory_order_relaxed);
  slot->start_ns.reset();
  slot->reported = false;
  return slot;
}

void Device::Grow(int count) noexcept {
  for (; count > 0; --count) {
    Slot* slot = slots_.TakeFresh();
    if (slot == nullptr) return;
    const CUresult result = CreateEvents(*slot);
    slots_.Give(slot);
    if (result != CUDA_SUCCESS) return;
  }
}

CUresult Device::CreateEvents(Slot& slot) noexcept {
  for (CUevent* event : {&slot.start, &slot.stop}) {
    if (*event != nullptr) continue;
    CUevent created = nullptr;
    const CUresult result = driver_.event_create(&created, CU_EVENT_DEFAULT);
    if (result != CUDA_SUCCESS) return result;
    *event = created;
  }
  return CUDA_SUCCESS;
}

void Device::Submit(Slot* slot) noexcept {
  slot->next = submitted_.load(std::memory_order_relaxed);
  // Release pairs with the acquire in TakeSubmitted.
  while (!submitted_.compare_exchange_weak(slot->next, slot, std::memory_order_release,
                                           std::memory_order_relaxed)) {
  }
}

Slot* Device::TakeSubmitted() noexcept {
  Slot* newest = submitted_.exchange(nullptr, std::memory_order_acquire);
  Slot* oldest = nullptr;
  while (newest != nullptr) {
    Slot* older = std::exchange(newest->next, oldest);
    oldest = std::exchange(newest, older);
  }
  return oldest;
}

bool Device::AllSlotsFree() noexcept {
  return slots_.VisitFree([](Slot&) {});
}

void Device::DestroyEvents() noexcept {
  slots_.VisitFree([&](Slot& slot) {
    for (CUevent* event : {&slot.start, &slot.stop}) {
      if (*event != nullptr) driver_.event_destroy(std::exchange(*event, nullptr));
    }
  });
}

}  // namespace rankscope::internal::gpu
