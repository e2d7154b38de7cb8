#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "rankscope/sink.h"
#include "wire/rows.h"

namespace rankscope::internal {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rows are copied as they lie in memory");

/// Packs rows and their strings into one message of the wire format.
/// Finish it before bytes() passes 2 MiB, or it has 65,000 strings.
class Encoder {
 public:
  /// Remembers a string's index for as long as the message is open, to save looking it up.
  struct CachedIndex {
    std::uint64_t message = 0;
    std::uint16_t index = 0;
  };

  template <typename Row>
  [[gnu::always_inline]] inline void Add(const Row& row) {
    constexpr std::size_t kBytes = PackedBytes<Row>();
    Table& table = tables_[static_cast<std::size_t>(Row::kId)];
    if (table.used + kBytes > table.buffer.size()) Grow(table, kBytes);
    char* out = table.buffer.data() + table.used;
    Row::Visit(
        row, [&](const char*, const auto& cell) __attribute__((always_inline)) {
          const auto value = OnWire(cell);
          std::memcpy(out, &value, sizeof(value));
          out += sizeof(value);
        });
    // Last, so that a failed allocation leaves no half of a row.
    table.used += kBytes;
    bytes_ += kBytes;
    ++rows_;
  }

  /// A cell for the open message only. `text()` is called the first time in each message.
  template <typename MakeText>
  Text Cached(CachedIndex& cache, MakeText text) {
    if (cache.message != message_) cache = {message_, Intern(text())};
    Text cell;
    cell.index = cache.index;
    return cell;
  }

  std::uint64_t rows() const noexcept { return rows_; }
  std::size_t bytes() const noexcept { return bytes_; }
  std::size_t PayloadBytes() const noexcept;

  /// Adds `strings` and `tables` to the header, fills the message, and starts the next one.
  void Finish(nlohmann::json& header, Message& message);

 private:
  struct Table {
    std::vector<char> buffer;
    std::size_t used = 0;
  };

  template <typename Row>
  static constexpr std::size_t PackedBytes() {
    return Row::kNumberBytes + Row::kTextColumns * sizeof(std::uint16_t);
  }

  template <typename Number>
  static Number OnWire(Number number) noexcept {
    return number;
  }
  std::uint16_t OnWire(const Text& text) {
    return text.size == 0 ? text.index : Intern(text.view());
  }

  template <typename Row>
  void FinishTable(nlohmann::json& tables, std::string& payload);
  static void Grow(Table& table, std::size_t bytes);
  std::uint16_t Intern(std::string_view text);

  std::array<Table, static_cast<std::size_t>(TableId::kCount)> tables_;
  std::deque<std::string> strings_;
  std::unordered_map<std::string_view, std::uint16_t> indices_;
  std::uint64_t message_ = 1;
  std::uint64_t rows_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace rankscope::internal
