#pragma once

// Every table's columns, as they go on the wire. The Python side declares them in store/schema.py.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "wire/layout.h"

namespace rankscope::internal {

/// A text cell that borrows its bytes. Empty means null.
struct __attribute__((visibility("default"))) Text {
  constexpr Text() = default;
  constexpr Text(std::string_view text)
      : data(text.data()), size(static_cast<std::uint32_t>(text.size())) {}
  constexpr Text(const char* text) : Text(std::string_view(text)) {}
  Text(const std::string& text) : Text(std::string_view(text)) {}
  Text(std::string&&) = delete;

  constexpr std::string_view view() const { return {data, size}; }

  const char* data = nullptr;
  std::uint32_t size = 0;
  std::uint16_t index = 0;  ///< Shipper only: its place among the open batch's strings, if known.
};

using I16 = std::int16_t;
using I32 = std::int32_t;
using I64 = std::int64_t;
using F64 = double;

/// What an unset cell holds.
template <typename T>
inline constexpr T kNull = std::numeric_limits<T>::min();
template <>
inline constexpr F64 kNull<F64> = std::numeric_limits<F64>::quiet_NaN();
template <>
inline constexpr Text kNull<Text> = {};

template <typename T, typename From>
constexpr T OrNull(const std::optional<From>& value) {
  return value ? static_cast<T>(*value) : kNull<T>;
}

// clang-format off
#define RANKSCOPE_COLUMNS_SpanRow(X)                                                              \
  X(I32, rank) X(Text, op) X(I64, step) X(I32, thread) X(Text, name) X(I16, depth)                \
  X(I64, start_ns) X(I64, duration_ns) X(Text, timer) X(Text, device) X(I64, stream)              \
  X(Text, status)

#define RANKSCOPE_COLUMNS_OperationRow(X)                                                         \
  X(I32, rank) X(Text, op) X(Text, name) X(I64, start_ns) X(I64, duration_ns) X(I64, bytes)       \
  X(Text, attributes) X(Text, status)

#define RANKSCOPE_COLUMNS_CompileRow(X)                                                           \
  X(I32, rank) X(Text, op) X(I64, compile) X(Text, name) X(I64, start_ns) X(I64, duration_ns)     \
  X(I64, participants) X(I64, instructions) X(Text, plan_hash) X(Text, status) X(Text, reason)

#define RANKSCOPE_COLUMNS_ParticipantRow(X)                                                       \
  X(I32, rank) X(Text, op) X(I64, compile) X(I64, participant) X(I64, instructions)             \
  X(Text, label)

#define RANKSCOPE_COLUMNS_PassRow(X)                                                              \
  X(I32, rank) X(Text, op) X(I64, compile) X(Text, path) X(Text, name) X(I32, position)           \
  X(I64, runs) X(I64, start_ns) X(I64, duration_ns) X(I64, self_ns) X(I64, max_ns)                \
  X(I64, ir_before) X(I64, ir_after) X(Text, ir_hash) X(Text, status) X(I32, parent)              \
  X(Text, kind) X(I64, summed_ns)

#define RANKSCOPE_COLUMNS_CollectiveRow(X)                                                        \
  X(I32, rank) X(Text, op) X(I64, step) X(Text, origin) X(Text, comm) X(Text, comm_id)            \
  X(I32, comm_rank) X(I32, comm_size) X(I64, seq) X(Text, kind) X(I32, peer) X(Text, dtype)       \
  X(I64, group) X(I32, num_ops) X(I64, bytes) X(I64, enqueue_ns) X(I64, start_ns)                 \
  X(I64, duration_ns) X(Text, timer) X(Text, device) X(I64, stream) X(Text, status)               \
  X(I32, tag) X(I64, blocked_ns) X(Text, algorithm) X(Text, protocol)

#define RANKSCOPE_COLUMNS_GroupCallRow(X)                                                         \
  X(I32, rank) X(I64, group) X(Text, origin) X(Text, comm_id) X(I64, seq) X(Text, kind)           \
  X(I32, peer) X(I64, bytes)

#define RANKSCOPE_COLUMNS_LinkRow(X)                                                              \
  X(I32, rank) X(Text, comm) X(Text, comm_id) X(I32, comm_rank) X(I32, comm_size) X(I32, peer)    \
  X(I64, start_ns) X(I64, duration_ns) X(I64, steps) X(I64, bytes) X(I64, busy_ns) X(I32, one_in)

#define RANKSCOPE_COLUMNS_CounterRow(X)                                                           \
  X(I32, rank) X(I64, time_ns) X(Text, name) X(Text, kind) X(Text, device) X(F64, value)          \
  X(I64, calls) X(I64, total_ns) X(I64, max_ns) X(I64, errors)

#define RANKSCOPE_COLUMNS_GpuRow(X)                                                               \
  X(I64, time_ns) X(Text, vendor) X(Text, via) X(I32, index) X(Text, uuid) X(Text, partition)     \
  X(Text, model) X(F64, util_pct) X(F64, memory_util_pct) X(I64, memory_used_bytes)               \
  X(I64, memory_total_bytes) X(F64, power_w) X(F64, energy_j) X(F64, temperature_c)               \
  X(F64, memory_temperature_c) X(F64, sm_clock_mhz) X(F64, memory_clock_mhz) X(Text, throttle)    \
  X(I64, throttled_ns) X(I64, ecc_errors) X(I64, xid)

#define RANKSCOPE_COLUMNS_NicRow(X)                                                               \
  X(I64, time_ns) X(Text, interface) X(Text, kind) X(I64, rx_bytes) X(I64, tx_bytes)              \
  X(F64, rx_bytes_per_s) X(F64, tx_bytes_per_s) X(F64, link_bytes_per_s)

#define RANKSCOPE_COLUMNS_CommunicatorRow(X)                                                      \
  X(I32, rank) X(Text, comm) X(Text, comm_id) X(I32, comm_rank) X(I32, comm_size)                 \
  X(Text, members) X(I64, enqueued_seq) X(I64, finished_seq) X(Text, state)

#define RANKSCOPE_COLUMNS_PendingRow(X)                                                           \
  X(I32, rank) X(Text, what) X(Text, name) X(Text, op) X(I64, step) X(Text, origin)               \
  X(I32, thread) X(I16, depth) X(I64, order) X(I64, start_ns) X(I64, progress_ns)                 \
  X(I16, started) X(Text, device) X(I64, stream) X(Text, comm) X(Text, comm_id)                   \
  X(I32, comm_rank) X(I32, comm_size) X(I64, seq) X(Text, kind) X(I32, peer) X(I64, bytes)        \
  X(I64, group) X(I32, tag) X(I16, blocked)

#define RANKSCOPE_COLUMNS_ThreadRow(X)                                                            \
  X(I32, rank) X(I32, thread) X(Text, name) X(I64, progress_ns) X(Text, state) X(Text, syscall)   \
  X(Text, file) X(Text, stack)

/// The tables whose rows are counted and delivered in batches.
#define RANKSCOPE_BATCH_TABLES(X)                                                                 \
  X(SpanRow, spans) X(OperationRow, operations) X(CompileRow, compiles)                           \
  X(ParticipantRow, participants) X(PassRow, passes) X(CollectiveRow, collectives)                \
  X(GroupCallRow, group_calls) X(CounterRow, counters) X(GpuRow, gpu) X(NicRow, nic)              \
  X(LinkRow, links)

#define RANKSCOPE_TABLES(X)                                                                       \
  RANKSCOPE_BATCH_TABLES(X) X(CommunicatorRow, communicators) X(PendingRow, pending)              \
  X(ThreadRow, threads)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and member names.
#define RANKSCOPE_TABLE_ID(Row, table) k##Row,
enum class TableId : std::uint8_t { RANKSCOPE_TABLES(RANKSCOPE_TABLE_ID) kCount };

#define RANKSCOPE_MEMBER(Type, column) Type column = kNull<Type>;
#define RANKSCOPE_NUMBER_BYTES(Type, column) +(std::is_same_v<Type, Text> ? 0 : sizeof(Type))
#define RANKSCOPE_TEXT_COLUMNS(Type, column) +(std::is_same_v<Type, Text> ? 1 : 0)
#define RANKSCOPE_VISIT(Type, column) visit(#column, row.column);

/// A row starts out all null. `Row::Visit(row, visit)` calls `visit(name, cell)` for each column.
#define RANKSCOPE_ROW(Row, table)                                                                \
  struct RANKSCOPE_CROSSES Row {                                                                 \
    static constexpr TableId kId = TableId::k##Row;                                              \
    static constexpr std::string_view kTable = #table;                                           \
    static constexpr std::size_t kNumberBytes = RANKSCOPE_COLUMNS_##Row(RANKSCOPE_NUMBER_BYTES); \
    static constexpr std::size_t kTextColumns = RANKSCOPE_COLUMNS_##Row(RANKSCOPE_TEXT_COLUMNS); \
    RANKSCOPE_COLUMNS_##Row(RANKSCOPE_MEMBER);                                                   \
    template <typename Self, typename Visitor>                                                   \
    [[gnu::always_inline]] static inline void Visit(Self& row, Visitor&& visit) {                \
      RANKSCOPE_COLUMNS_##Row(RANKSCOPE_VISIT);                                                  \
    }                                                                                            \
  };
RANKSCOPE_TABLES(RANKSCOPE_ROW)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace rankscope::internal
