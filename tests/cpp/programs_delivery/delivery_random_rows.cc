// Usage: delivery_random_rows SEED ROWS. Publishes seeded random rows of every batch table through
// the real encoder, and prints each as `TABLE COLUMN=VALUE...`, leaving out nulls. A value is an
// integer after `i`, a hexadecimal float after `f`, or the hex digits of text after `t`.

#include <rankscope/rankscope.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <limits>
#include <random>
#include <string>

#include "record/publish.h"

namespace {

using rankscope::internal::kNull;
using rankscope::internal::Text;

constexpr std::array kPieces = {
    "a", "ok",   "all_reduce", ",", "\"", "\n", "\r", "\r\n", "'",    "=",    "-",
    " ", "\x1b", "\\",         "é", "层", "😀",  "\t", "NULL", "\xff", "\xc3", "\xed\xa0\x80"};

class RowMaker {
 public:
  explicit RowMaker(std::uint64_t seed) : random_(seed) {}

  template <typename Row>
  void Publish() {
    Row row;
    std::printf("%s", std::string(Row::kTable).c_str());
    // A column is in use for only some stretches, so that batches differ in their layouts.
    std::uint64_t unused = unused_columns_;
    Row::Visit(row, [&](const char* column, auto& cell) {
      if (((unused >>= 1U) & 1U) == 0 && Below(5) != 0) Fill(column, cell);
    });
    std::printf("\n");
    rankscope::internal::Publish(row);
    texts_.clear();
  }

  void ChangeColumnsInUse() { unused_columns_ = Below(3) == 0 ? 0 : random_(); }
  std::uint64_t Below(std::uint64_t bound) { return random_() % bound; }

 private:
  template <typename Integer>
  void Fill(const char* column, Integer& cell) {
    const std::array<Integer, 5> choices = {0, -1, std::numeric_limits<Integer>::max(),
                                            kNull<Integer> + 1, static_cast<Integer>(random_())};
    cell = Below(2) == 0 ? static_cast<Integer>(Below(1000)) : choices.at(Below(choices.size()));
    if (cell != kNull<Integer>) std::printf(" %s=i%lld", column, static_cast<long long>(cell));
  }

  void Fill(const char* column, double& cell) {
    const std::uint64_t bits = random_();
    std::memcpy(&cell, &bits, sizeof cell);
    const std::array choices = {cell, cell, 0.0, 0.1, -273.15, HUGE_VAL};
    cell = choices.at(Below(choices.size()));
    if (!std::isnan(cell)) std::printf(" %s=f%a", column, cell);
  }

  void Fill(const char* column, Text& cell) {
    if (std::strcmp(column, "attributes") == 0) return;  // Publish takes these packed, not as text.
    std::string& text = texts_.emplace_back();
    for (std::uint64_t n = Below(5); n > 0; --n) text += kPieces.at(Below(kPieces.size()));
    if (Below(4) == 0) text += std::to_string(random_());
    if (Below(50) == 0) text += '\0';
    cell = Text(text);
    if (!text.empty()) std::printf(" %s=t", column);
    for (const char byte : text) std::printf("%02x", static_cast<unsigned char>(byte));
  }

  std::mt19937_64 random_;
  std::uint64_t unused_columns_ = 0;
  std::deque<std::string> texts_;
};

#define RANKSCOPE_PUBLISHER(Row, table) &RowMaker::Publish<rankscope::internal::Row>,
constexpr std::array kPublishers = {RANKSCOPE_BATCH_TABLES(RANKSCOPE_PUBLISHER)};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  rankscope::Recorder recorder(rankscope::Config::FromEnv());
  // So that heartbeats have rows too.
  const rankscope::Communicator world("world", 7, 0, 2, {4, 5});
  rankscope::internal::BeginMark(rankscope::internal::Mark::kPass, "open_pass");
  RowMaker maker(std::stoull(argv[1]));
  for (int row = 0, rows = std::stoi(argv[2]); row < rows; ++row) {
    (maker.*kPublishers.at(maker.Below(kPublishers.size())))();
    if (maker.Below(100) == 0) {
      recorder.Flush(std::chrono::minutes(1));  // Ends the batch.
      maker.ChangeColumnsInUse();
    }
  }
  const rankscope::RowTotals totals = recorder.Stop();
  return totals.delivered == totals.recorded ? 0 : 1;
}
