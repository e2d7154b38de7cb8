// Writes a row of every table to a file-sink folder, and leaves a call open and its communicator
// alive, so that every column that the C++ side declares appears on the wire.

#include <chrono>
#include <cstdio>
#include <optional>
#include <thread>
#include <type_traits>

#include "rankscope/rankscope.h"
#include "record/publish.h"

namespace {

/// Text cells hold their column's name, and numbers their column's position, from 1.
template <typename Row>
void PublishFilled() {
  Row row;
  int position = 0;
  Row::Visit(row, [&](const char* name, auto& cell) {
    using Cell = std::decay_t<decltype(cell)>;
    ++position;
    if constexpr (std::is_same_v<Cell, rankscope::internal::Text>) {
      cell = name;
    } else {
      cell = static_cast<Cell>(position);
    }
  });
  if constexpr (std::is_same_v<Row, rankscope::internal::OperationRow>) row.attributes = {};
  rankscope::internal::Publish(row);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: wire_fixture FOLDER\n", stderr);
    return 2;
  }
  rankscope::Config config;
  config.endpoint = std::string("file://") + argv[1];
  rankscope::Recorder recorder(config);
#define PUBLISH(Row, table) PublishFilled<rankscope::internal::Row>();
  RANKSCOPE_BATCH_TABLES(PUBLISH)
  const rankscope::Communicator comm("dp", 7, 0, 2, {4, 5});
  const rankscope::CollectiveTimer call(comm, rankscope::CollectiveKind::kAllReduce, 64);
  std::this_thread::sleep_for(std::chrono::milliseconds(2100));  // For a row of `threads`.
  recorder.Flush(std::chrono::seconds(60));
  return recorder.Stop().unconfirmed == 0 ? 0 : 1;
}
