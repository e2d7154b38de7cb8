#include "wire/encoder.h"

#include <algorithm>
#include <type_traits>

#include "base/json.h"

namespace rankscope::internal {
namespace {

/// Stands for a string's quotes and bookkeeping, and keeps the number of strings in bounds.
constexpr std::size_t kStringOverheadBytes = 8;

template <typename Row>
std::string Fields() {
  std::string fields;
  const Row row;
  Row::Visit(row, [&](const char* name, const auto& cell) {
    using Cell = std::decay_t<decltype(cell)>;
    fields.append(fields.empty() ? "" : ",").append(name);
    if constexpr (std::is_same_v<Cell, Text>) {
      fields += ":s16";
    } else {
      fields += (std::is_integral_v<Cell> ? ":i" : ":f") + std::to_string(8 * sizeof(Cell));
    }
  });
  return fields;
}

}  // namespace

void Encoder::Grow(Table& table, std::size_t bytes) {
  table.buffer.resize(std::max(table.used + bytes, table.used + table.used / 2));
}

std::uint16_t Encoder::Intern(std::string_view text) {
  if (text.empty()) return 0;
  if (const auto found = indices_.find(text); found != indices_.end()) return found->second;
  strings_.emplace_back(text);
  const auto index = static_cast<std::uint16_t>(strings_.size());
  indices_.emplace(strings_.back(), index);
  bytes_ += text.size() + kStringOverheadBytes;
  return index;
}

template <typename Row>
void Encoder::FinishTable(Json& tables, std::string& payload) {
  const Table& table = tables_[static_cast<std::size_t>(Row::kId)];
  if (table.used == 0) return;
  Json& entry = tables.emplace_back();
  entry["name"] = Row::kTable;
  entry["rows"] = table.used / PackedBytes<Row>();
  entry["fields"] = Fields<Row>();
  payload.append(table.buffer.data(), table.used);
}

std::size_t Encoder::PayloadBytes() const noexcept {
  std::size_t bytes = 0;
  for (const Table& table : tables_) bytes += table.used;
  return bytes;
}

void Encoder::Finish(Json& header, Message& message) {
  header["strings"] = strings_;
  Json& tables = header["tables"] = Json::array();
#define RANKSCOPE_FINISH(Row, table) FinishTable<Row>(tables, message.payload);
  RANKSCOPE_TABLES(RANKSCOPE_FINISH)
  message.header = Dump(header);
  message.header.shrink_to_fit();

  for (Table& table : tables_) table.used = 0;
  indices_.clear();
  strings_.clear();
  rows_ = bytes_ = 0;
  ++message_;
}

}  // namespace rankscope::internal
