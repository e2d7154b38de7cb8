#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/op_id.h"
#include "rankscope/status.h"

namespace rankscope {

/// Times one piece of work end to end, as one row of operations.csv.
///
/// It may be moved to another thread and finish there, but only one thread may use it at a time.
/// It does not stamp other records: put its id in a Context for that.
class RANKSCOPE_API Operation {
 public:
  Operation(Name name, OpId id) noexcept;
  Operation(Operation&& other) noexcept;
  /// Finishes this operation first.
  Operation& operator=(Operation&& other) noexcept;
  /// Finishes as `ok`, or as `threw` when an exception is leaving its scope.
  ~Operation();

  OpId id() const noexcept { return id_; }

  /// The bytes that the operation moved.
  void SetBytes(std::uint64_t bytes) noexcept;

  /// Sets a key of the row's JSON object; the last value wins. Attributes that do not fit into
  /// 4 KiB in all are left out, and the object then has `"_truncated": true`.
  void SetAttribute(std::string_view key, std::string_view value) noexcept;

  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  void SetAttribute(std::string_view key, Number value) noexcept {
    if constexpr (std::is_same_v<Number, bool>) {
      SetBool(key, value);
    } else if constexpr (std::is_floating_point_v<Number>) {
      SetReal(key, static_cast<double>(value));
    } else if constexpr (std::is_signed_v<Number>) {
      SetSigned(key, value);
    } else {
      SetUnsigned(key, value);
    }
  }

  /// Records the row. Later calls do nothing.
  void Finish(Status status = Status::kOk) noexcept;

 private:
  void SetBool(std::string_view key, bool value) noexcept;
  void SetReal(std::string_view key, double value) noexcept;
  void SetSigned(std::string_view key, std::int64_t value) noexcept;
  void SetUnsigned(std::string_view key, std::uint64_t value) noexcept;

  OpId id_;
  void* slot_ = nullptr;
  int exceptions_ = 0;
};

}  // namespace rankscope
