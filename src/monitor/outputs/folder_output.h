#pragma once

#include <string>

#include "monitor/outputs/csv_file.h"
#include "monitor/outputs/summary.h"
#include "monitor/sample.h"

namespace rankscope::monitor {

/// Writes `HOST.gpu.csv` and `HOST.nic.csv` as it goes, and `HOST.summary.json` at the end.
class FolderOutput : public Output {
 public:
  /// Creates the folder. `source` may be empty. Throws std::runtime_error.
  FolderOutput(const std::string& folder, const std::string& host, const std::string& source);

  void Write(const Sample& sample) override;
  void Close() override { summary_.Save(); }

 private:
  template <typename Row>
  void Append(CsvFile& file, const std::vector<Row>& rows);

  std::string stem_;
  std::string first_cells_;
  CsvFile gpus_;
  CsvFile nics_;
  Summary summary_;
};

}  // namespace rankscope::monitor
