#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rankscope/export.h"
#include "rankscope/sink.h"

namespace rankscope {

/// Keeps every row, decoded, for tests. Its memory has no bound. Any thread may read it.
class RANKSCOPE_API MemorySink : public MetricsSink {
 public:
  /// One row, by the run folder's column names. The getters give nullopt for an empty cell, and
  /// throw std::out_of_range for a column that the table lacks or that has another type.
  struct RANKSCOPE_API Row {
    using Value = std::variant<std::monostate, std::int64_t, double, std::string>;

    std::optional<std::int64_t> Int(const std::string& column) const;
    std::optional<double> Real(const std::string& column) const;
    std::optional<std::string> Text(const std::string& column) const;

    std::map<std::string, Value> values;
  };

  MemorySink();
  ~MemorySink() override;

  /// The rows of "spans", "collectives" and so on that have arrived; call Recorder::Flush first.
  /// "pending" and "communicators" give those of the latest heartbeat.
  std::vector<Row> Rows(const std::string& table) const;

  /// The latest heartbeat's reasons why something is unavailable, by subject.
  std::map<std::string, std::string> Notes() const;

  bool Write(const Message& message) override;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rankscope
