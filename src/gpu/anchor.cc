#include "gpu/anchor.h"

#include <utility>

#include "base/clock.h"

namespace rankscope::internal::gpu {
namespace {

constexpr std::int64_t kRenewalNs = kSecondNs;
constexpr std::int64_t kFarNs = 2 * kSecondNs;  // A float's step is 0.12 us here.
constexpr std::int64_t kSpinNs = 200'000;
constexpr int kTrials = 3;
constexpr std::int64_t kNsPerDriftNs = 10'000;  // 100 ppm.

}  // namespace

std::optional<std::int64_t> Anchor::Place(const Driver& driver, CUevent event) noexcept {
  if (NowNs() >= next_renewal_ns_ || trial_recorded_ns_) Renew(driver);
  std::optional<std::int64_t> offset = OffsetNs(driver, event);
  if (offset && *offset > kFarNs) {
    outdated_ = true;
    Renew(driver);
    offset = OffsetNs(driver, event);
  }
  if (!offset) return std::nullopt;
  return *time_ns_ + *offset;
}

std::int64_t Anchor::UncertaintyNs(std::int64_t now_ns) const noexcept {
  return half_width_ns_ + (now_ns - time_ns_.value_or(now_ns)) / kNsPerDriftNs;
}

std::optional<std::int64_t> Anchor::OffsetNs(const Driver& driver, CUevent event) const noexcept {
  if (!time_ns_) return std::nullopt;
  // What the driver gives for a reversed pair is not documented, so that answer is never used.
  std::int64_t ns = 0;
  const bool forward = driver.ElapsedNs(event_, event, ns) == CUDA_SUCCESS;
  if (forward && ns > 0) return ns;
  if (driver.ElapsedNs(event, event_, ns) == CUDA_SUCCESS && ns >= 0) return -ns;
  return std::nullopt;
}

void Anchor::Renew(const Driver& driver) noexcept {
  // A private stream can share a hardware queue with a stuck one: never pile records onto it.
  if (trial_recorded_ns_ && !CollectTrial(driver, 0)) return;
  if (NowNs() < next_renewal_ns_ && !outdated_) return;
  next_renewal_ns_ = NowNs() + kRenewalNs;
  if (!CreateHandles(driver)) return;
  for (int i = 0; i < kTrials; ++i) {
    const std::int64_t before_ns = NowNs();
    if (driver.event_record(trial_, stream_) != CUDA_SUCCESS) return;
    trial_recorded_ns_ = before_ns;
    if (!CollectTrial(driver, before_ns + kSpinNs)) return;
  }
}

bool Anchor::CollectTrial(const Driver& driver, std::int64_t deadline_ns) noexcept {
  CUresult result = driver.event_query(trial_);
  while (result == CUDA_ERROR_NOT_READY && NowNs() < deadline_ns) {
    result = driver.event_query(trial_);
  }
  if (result == CUDA_ERROR_NOT_READY) return false;

  const std::int64_t now_ns = NowNs();
  const std::int64_t half_width_ns = (now_ns - *std::exchange(trial_recorded_ns_, {})) / 2;
  if (result != CUDA_SUCCESS) return false;
  if (!time_ns_ || outdated_ || half_width_ns <= UncertaintyNs(now_ns)) {
    std::swap(event_, trial_);
    time_ns_ = now_ns - half_width_ns;
    half_width_ns_ = half_width_ns;
    outdated_ = false;
  }
  // One that was collected late is wide, and worth replacing at once.
  if (deadline_ns == 0 && half_width_ns_ > kSpinNs) next_renewal_ns_ = 0;
  return true;
}

bool Anchor::CreateHandles(const Driver& driver) noexcept {
  // Non-blocking, or the legacy stream would wait for it, and it for the legacy stream.
  return (stream_ != nullptr ||
          driver.stream_create(&stream_, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) &&
         (event_ != nullptr || driver.event_create(&event_, CU_EVENT_DEFAULT) == CUDA_SUCCESS) &&
         (trial_ != nullptr || driver.event_create(&trial_, CU_EVENT_DEFAULT) == CUDA_SUCCESS);
}

void Anchor::Destroy(const Driver& driver) noexcept {
  if (event_ != nullptr) driver.event_destroy(event_);
  if (trial_ != nullptr) driver.event_destroy(trial_);
  if (stream_ != nullptr) driver.stream_destroy(stream_);
  *this = {};
}

}  // namespace rankscope::internal::gpu
