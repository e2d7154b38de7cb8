#include "gpu/nccl_setup.h"

#include <optional>
#include <utility>

#include "base/notices.h"

namespace rankscope::internal::gpu {
namespace {

thread_local Setups* first_grouped = nullptr;

CallResult Ended(Status status) noexcept {
  CallResult result;
  result.status = status;
  return result;
}

}  // namespace

Setups::~Setups() {
  Finish(Status::kUnfinished);
  for (Setups** link = &first_grouped; *link != nullptr; link = &(*link)->next_grouped_) {
    if (*link == this) {
      *link = next_grouped_;
      break;
    }
  }
}

void Setups::Begin(const Communicator& comm, bool grouped) noexcept {
  const std::lock_guard lock(mutex_);
  // With no room, the latest ends here. It keeps its number, so the ranks stay matched.
  if (count_ == calls_.size()) calls_[--count_].Finish();
  rankscope::Call& call = calls_[count_++];
  call = rankscope::Call(comm, CollectiveKind::kSetup, std::nullopt);
  if (!grouped) {
    call.Block();
  } else if (!std::exchange(grouped_, true)) {
    next_grouped_ = std::exchange(first_grouped, this);
  }
}

ncclResult_t Setups::Returned(ncclResult_t result, bool grouped) noexcept {
  if (result == ncclInvalidArgument) {
    // Earlier ones go on: they may be why NCCL refused this one.
    const std::lock_guard lock(mutex_);
    if (count_ > 0) calls_[--count_].Finish(Ended(Status::kCancelled));
  } else if (!grouped) {
    Settle(result);
  }
  return result;
}

void Setups::BeforeGroupEnd() noexcept {
  for (Setups* setups = first_grouped; setups != nullptr; setups = setups->next_grouped_) {
    setups->Block(true);
  }
}

void Setups::AfterGroupEnd(ncclResult_t result) noexcept {
  while (Setups* setups = first_grouped) {
    first_grouped = setups->next_grouped_;
    setups->grouped_ = false;
    setups->Settle(result);
  }
}

void Setups::Observe(ncclResult_t state) noexcept {
  if (count_.load(std::memory_order_relaxed) == 0 || grouped_) return;
  if (state == ncclInProgress) return Block(true);
  if (state != ncclSuccess) return Fail(state);
  Finish(Status::kOk);
}

void Setups::Block(bool blocked) noexcept {
  const std::lock_guard lock(mutex_);
  if (blocked && std::exchange(blocked_, true)) return;
  blocked_ = blocked;
  for (rankscope::Call& call : calls_) blocked ? call.Block() : call.Unblock();
}

void Setups::Settle(ncclResult_t result) noexcept {
  if (result == ncclInProgress) return Block(false);
  // What NCCL refuses never happened, so it gives its number back, and a retry matches the others.
  if (result == ncclInvalidArgument) return Finish(Status::kCancelled);
  if (result != ncclSuccess) return Fail(result);
  Finish(Status::kOk);
}

void Setups::Fail(ncclResult_t error) noexcept {
  // A row has no room for the error. `why` looks for it under this subject.
  SetNote("NCCL set-up error", ncclGetErrorString(error));
  Finish(Status::kFailed);
}

void Setups::Finish(Status status) noexcept {
  const std::lock_guard lock(mutex_);
  blocked_ = false;
  while (count_ > 0) calls_[--count_].Finish(Ended(status));
}

}  // namespace rankscope::internal::gpu
