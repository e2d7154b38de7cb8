#include "monitor/outputs/csv_file.h"

#include <fcntl.h>

#include <cerrno>
#include <stdexcept>

#include "base/format.h"
#include "base/notices.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

template <typename Number>
void AppendNumber(std::string& line, Number cell) {
  line += ',';
  if (!IsNull(cell)) line += Format("{}", cell);
}

}  // namespace

void AppendCell(std::string& line, std::int64_t cell) { AppendNumber(line, cell); }
void AppendCell(std::string& line, std::int32_t cell) { AppendNumber(line, cell); }
void AppendCell(std::string& line, double cell) { AppendNumber(line, cell); }

void AppendCell(std::string& line, const Text& cell) {
  line += ',';
  const std::string_view text = cell.view();  // Printable, so it has no line break.
  // The guard against spreadsheets and the quoting are those of the collector's store/csv_text.py.
  const bool guarded = StartsWith(text, "'") || Trim(text).find_first_of("=+-@") == 0;
  const bool padded = !text.empty() && ((text.front() == ' ' && !guarded) || text.back() == ' ');
  const bool quoted = padded || text.find_first_of(",;\"") != std::string_view::npos;
  if (quoted) line += '"';
  if (guarded) line += '\'';
  for (const char c : text) line.append(c == '"' ? 2 : 1, c);
  if (quoted) line += '"';
}

CsvFile::CsvFile(std::string path, const std::string& header)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  const auto fail = [&](const std::string& why) { throw std::runtime_error(path_ + ": " + why); };
  std::string found(header.size(), '\0');
  const ssize_t size = file_ ? pread(file_.get(), found.data(), found.size(), 0) : -1;
  if (size < 0 || (size == 0 && !WriteAll(file_.get(), header))) fail(ErrorText(errno));
  if (size > 0 && found != header) fail("it has other columns; move it, or use another folder");

  // A monitor that was killed may have left half a line, whose last number would be wrong.
  const off_t length = lseek(file_.get(), 0, SEEK_END);
  off_t end = length;
  for (char last = 0; pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';) --end;
  if (end < length && ftruncate(file_.get(), end) != 0) fail(ErrorText(errno));
}

bool CsvFile::Append(std::string_view lines) {
  if (lines.empty()) return true;
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  if (WriteAll(file_.get(), lines)) return true;
  std::string why = ErrorText(errno);
  if (ftruncate(file_.get(), end) != 0) why += ", and its last line may be cut";
  internal::Warn(Format("{}: {}; rows are lost until it can be written again", path_, why));
  return false;
}

}  // namespace rankscope::monitor
