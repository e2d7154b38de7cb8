#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "monitor/file.h"
#include "monitor/sample.h"

namespace rankscope::monitor {

/// Each appends a comma and the cell, as a run folder's CSV has it.
void AppendCell(std::string& line, std::int64_t cell);
void AppendCell(std::string& line, std::int32_t cell);
void AppendCell(std::string& line, double cell);
void AppendCell(std::string& line, const Text& cell);

/// A CSV file that grows by whole lines.
class CsvFile {
 public:
  /// Creates the file, or goes on in one that has this header. Throws std::runtime_error.
  CsvFile(std::string path, const std::string& header);

  /// On failure it warns, leaves the file as it was, and returns false.
  bool Append(std::string_view lines);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace rankscope::monitor
