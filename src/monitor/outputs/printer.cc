#include "monitor/outputs/printer.h"

#include <cerrno>
#include <csignal>
#include <ctime>

#include "base/clock.h"
#include "base/format.h"
#include "base/notices.h"
#include "monitor/file.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

std::string TimeOfDay(std::int64_t time_ns) {
  const std::time_t seconds = time_ns / internal::kSecondNs;
  std::tm local{};
  localtime_r(&seconds, &local);
  return Format("{:02}:{:02}:{:02}.{:03}", local.tm_hour, local.tm_min, local.tm_sec,
                time_ns % internal::kSecondNs / internal::kMillisecondNs);
}

std::string Figure(double value, int decimals) {
  return IsNull(value) ? "-" : Format("{:.{}f}", value, decimals);
}

std::string Gibibytes(std::int64_t bytes) {
  return IsNull(bytes) ? "-" : Figure(static_cast<double>(bytes) / (1 << 30), 1);
}

std::string Line(const GpuRow& row) {
  const Text& what = IsNull(row.partition) ? row.model : row.partition;
  const std::string name =
      Format("{} {}", row.vendor.view(), IsNull(row.index) ? "-" : std::to_string(row.index));
  return Format(
      "{}  {:<12}  util {:>3} %  memory {:>5} of {} GiB  {:>5} W  {:>3} C  "
      "throttle {}  {}\n",
      TimeOfDay(row.time_ns), name, Figure(row.util_pct, 0), Gibibytes(row.memory_used_bytes),
      Gibibytes(row.memory_total_bytes), Figure(row.power_w, 1), Figure(row.temperature_c, 0),
      IsNull(row.throttle) ? "-" : row.throttle.view(), what.view());
}

std::string Line(const NicRow& row) {
  return Format("{}  {:<12}  rx {:>10} MB/s  tx {:>10} MB/s\n", TimeOfDay(row.time_ns),
                row.interface.view(), Figure(row.rx_bytes_per_s / 1e6, 3),
                Figure(row.tx_bytes_per_s / 1e6, 3));
}

}  // namespace

void Printer::Write(const Sample& sample) {
  for (const auto& [subject, note] : sample.notes) {
    // There is no `rankscope status` in which to look these up.
    if (note.kind == Note::Kind::kUnsupported) internal::Warn(subject + ": " + note.reason);
  }
  std::string text;
  for (const GpuRow& row : sample.gpus) text += Line(row);
  for (const NicRow& row : sample.nics) text += Line(row);
  if (!WriteAll(fd_, text) && errno == EPIPE) kill(getpid(), SIGPIPE);
}

}  // namespace rankscope::monitor
