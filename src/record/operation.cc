#include "rankscope/operation.h"

#include <exception>
#include <utility>

#include "base/clock.h"
#include "record/drops.h"
#include "record/operation_slot.h"
#include "record/packed_row.h"
#include "record/publish.h"

namespace rankscope {
namespace {

using internal::Attributes;
using internal::OperationSlot;

template <typename Number>
void SetNumber(void* slot, std::string_view key, Attributes::Type type, Number value) noexcept {
  if (slot == nullptr) return;
  static_cast<OperationSlot*>(slot)->attributes.Set(
      key, type, {reinterpret_cast<const char*>(&value), sizeof(value)});
}

}  // namespace

Operation::Operation(Name name, OpId id) noexcept
    : id_(id), exceptions_(std::uncaught_exceptions()) {
  if (!internal::Publishing()) return;
  const auto rank = internal::OrNull<internal::I32>(CurrentContext().rank);
  OperationSlot* slot = OperationSlot::Take({id, internal::NowNs(), name, rank});
  if (slot == nullptr) {
    internal::CountDrop(internal::Drop::kTooManyOperations);
    return;
  }
  slot->bytes = internal::kNull<internal::I64>;
  slot->attributes.Clear();
  slot->Open();
  slot_ = slot;
}

Operation::Operation(Operation&& other) noexcept
    : id_(other.id_),
      slot_(std::exchange(other.slot_, nullptr)),
      exceptions_(std::uncaught_exceptions()) {}

Operation& Operation::operator=(Operation&& other) noexcept {
  if (this != &other) {
    Finish();
    id_ = other.id_;
    slot_ = std::exchange(other.slot_, nullptr);
    exceptions_ = std::uncaught_exceptions();
  }
  return *this;
}

Operation::~Operation() {
  Finish(std::uncaught_exceptions() > exceptions_ ? Status::kThrew : Status::kOk);
}

void Operation::SetBytes(std::uint64_t bytes) noexcept {
  if (slot_ != nullptr)
    static_cast<OperationSlot*>(slot_)->bytes = static_cast<std::int64_t>(bytes);
}

void Operation::SetAttribute(std::string_view key, std::string_view value) noexcept {
  if (slot_ == nullptr) return;
  static_cast<OperationSlot*>(slot_)->attributes.Set(key, Attributes::Type::kText, value);
}

void Operation::SetBool(std::string_view key, bool value) noexcept {
  SetNumber(slot_, key, Attributes::Type::kBool, value);
}

void Operation::SetReal(std::string_view key, double value) noexcept {
  SetNumber(slot_, key, Attributes::Type::kReal, value);
}

void Operation::SetSigned(std::string_view key, std::int64_t value) noexcept {
  SetNumber(slot_, key, Attributes::Type::kSigned, value);
}

void Operation::SetUnsigned(std::string_view key, std::uint64_t value) noexcept {
  SetNumber(slot_, key, Attributes::Type::kUnsigned, value);
}

void Operation::Finish(Status status) noexcept {
  auto* slot = static_cast<OperationSlot*>(std::exchange(slot_, nullptr));
  if (slot == nullptr) return;
  if (slot->Close()) {
    const internal::OperationStart start = slot->start();
    OpId::TextBuffer op;
    internal::OperationRow row;
    row.rank = start.rank;
    row.op = start.op.Format(op);
    row.name = start.name.text();
    row.start_ns = start.start_ns;
    if (status != Status::kUnfinished) row.duration_ns = internal::NowNs() - start.start_ns;
    row.bytes = slot->bytes;
    row.attributes = slot->attributes.packed();
    row.status = ToString(status);
    internal::PushRow(row, &slot->place());
  }
  slot->Free();
}

}  // namespace rankscope
