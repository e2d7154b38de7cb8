#include "monitor/outputs/folder_output.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

namespace rankscope::monitor {
namespace {

std::string CreateFolder(const std::string& folder, std::string host) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw std::runtime_error(folder + ": " + error.message());
  std::replace(host.begin(), host.end(), '/', '_');
  return folder + "/" + host;
}

template <typename Row>
std::string Header() {
  std::string header = "source,host";
  const Row row;
  Row::Visit(row, [&](const char* name, const auto&) { header.append(",").append(name); });
  return header + '\n';
}

}  // namespace

FolderOutput::FolderOutput(const std::string& folder, const std::string& host,
                           const std::string& source)
    : stem_(CreateFolder(folder, host)),
      first_cells_(source),
      gpus_(stem_ + ".gpu.csv", Header<GpuRow>()),
      nics_(stem_ + ".nic.csv", Header<NicRow>()),
      summary_(stem_ + ".summary.json", host) {
  AppendCell(first_cells_, Text(host));
}

template <typename Row>
void FolderOutput::Append(CsvFile& file, const std::vector<Row>& rows) {
  std::string lines;
  for (const Row& row : rows) {
    lines += first_cells_;
    Row::Visit(row, [&](const char*, const auto& cell) { AppendCell(lines, cell); });
    lines += '\n';
  }
  if (!file.Append(lines)) summary_.CountUnwritten(rows.size());
}

void FolderOutput::Write(const Sample& sample) {
  Append(gpus_, sample.gpus);
  Append(nics_, sample.nics);
  summary_.Add(sample);
}

}  // namespace rankscope::monitor
