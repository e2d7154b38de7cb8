#include "monitor/sample.h"

#include "monitor/text.h"

namespace rankscope::monitor {

Text Sample::Keep(std::string_view text) { return strings_.emplace_front(Printable(text)); }

void Sample::AddNote(std::string_view subject, Note::Kind kind, std::string_view reason) {
  notes.insert_or_assign(Printable(subject), Note{kind, Printable(reason)});
}

void Sample::AddUnsupported(std::string_view subject, std::string_view column,
                            std::string_view why) {
  const std::string key = Printable(subject) + " fields";
  std::string& reason =
      notes.try_emplace(key, Note{Note::Kind::kUnsupported, {}}).first->second.reason;
  reason.append(reason.empty() ? "no " : "; no ")
      .append(column)
      .append(": ")
      .append(Printable(why));
}

bool HasReading(GpuRow row) {
  row.time_ns = internal::kNull<std::int64_t>;
  row.index = internal::kNull<std::int32_t>;
  row.vendor = row.via = row.uuid = row.partition = row.model = Text();
  bool any = false;
  GpuRow::Visit(row, [&](const char*, const auto& cell) { any = any || !IsNull(cell); });
  return any;
}

bool Sample::AddGpu(const GpuRow& row) {
  if (!HasReading(row)) return false;
  gpus.push_back(row);
  return true;
}

}  // namespace rankscope::monitor
