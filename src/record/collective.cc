#include "rankscope/collective.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "rankscope/config.h"
#include "record/comm_state.h"
#include "record/scope.h"

namespace rankscope {
namespace {

using internal::Format;

constexpr int kMaxCommunicatorSize = 1 << 22;

void Check(std::string_view label, int rank, int size, std::vector<int> members) {
  const auto refuse = [&](const std::string& cause) {
    throw ConfigError(Format("Communicator \"{}\": {}", label, cause));
  };
  if (size < 1 || size > kMaxCommunicatorSize) {
    refuse(Format("size is {}; it must be from 1 to {}", size, kMaxCommunicatorSize));
  }
  if (rank < 0 || rank >= size) {
    refuse(Format("rank is {}; it must be from 0 to {}", rank, size - 1));
  }
  if (members.empty()) return;
  if (members.size() != static_cast<std::size_t>(size)) {
    refuse(Format("{} members are listed, but size is {}", members.size(), size));
  }
  std::sort(members.begin(), members.end());
  if (members[0] < 0) refuse(Format("the members hold the negative rank {}", members[0]));
  const auto twice = std::adjacent_find(members.begin(), members.end());
  if (twice != members.end()) refuse(Format("the members hold rank {} twice", *twice));
}

}  // namespace

Communicator::Communicator(std::string_view label, std::uint64_t id, int rank, int size,
                           const std::vector<int>& members) {
  Check(label, rank, size, members);
  state_ = internal::CommState::Create(label, id, rank, size, members);
}

Communicator::Communicator(Communicator&& other) noexcept
    : state_(std::exchange(other.state_, nullptr)) {}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Communicator::~Communicator() {
  if (state_ != nullptr) state_->Close();
}

int Communicator::rank() const noexcept { return state_ == nullptr ? -1 : state_->rank(); }

int Communicator::size() const noexcept { return state_ == nullptr ? 0 : state_->size(); }

void Communicator::MarkAborted() noexcept {
  if (state_ != nullptr) state_->MarkAborted();
}

CollectiveTimer::CollectiveTimer(const Communicator& comm, CollectiveKind kind, std::uint64_t bytes,
                                 std::optional<int> peer, Name dtype) noexcept
    : comm_(internal::CommState::Of(comm)), kind_(kind) {
  if (comm_ == nullptr) return;
  comm_->Retain();
  seq_ = comm_->Enqueue(kind, peer);
  if (detail::Recording()) {
    ticket_ = internal::BeginCall(kind, {comm_, seq_, static_cast<std::int64_t>(bytes),
                                         internal::OrNull<internal::I32>(peer), dtype});
  }
}

CollectiveTimer::~CollectiveTimer() {
  if (comm_ == nullptr) return;
  if (ticket_.owner != nullptr) {
    detail::EndScope(ticket_, comm_->aborted() ? Status::kAborted : status_);
  }
  comm_->Finish(kind_, seq_);
  comm_->Release();
}

}  // namespace rankscope
