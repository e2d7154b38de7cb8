
#include <algorithm>
#include <map>
#include <ostream>

#include "base/format.h"
#include "compile/hash_text.h"
#include "rankscope/compile_metrics.h"

namespace rankscope {
namespace {

using internal::Format;

using Line = std::vector<std::string>;

/// Escapes control characters, C1 included, so that a name cannot steer the terminal.
std::string Printable(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : '\0');
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {
      out += Format("\\x{:02x}", next);
      ++i;
    } else if (byte < 0x20 || byte == 0x7f) {
      out += Format("\\x{:02x}", byte);
    } else {
      out += text[i];
    }
  }
  return out;
}

std::string Milliseconds(std::int64_t ns) {
  return Format("{:.3f}", static_cast<double>(ns) / 1e6);
}

std::string Share(std::int64_t ns, std::int64_t total_ns) {
  if (total_ns <= 0) return {};
  return Format("{:.1f}", 100 * static_cast<double>(ns) / static_cast<double>(total_ns));
}

std::string Count(std::optional<std::int64_t> value) { return value ? std::to_string(*value) : ""; }

std::string Label(std::string_view name, PassKind kind) {
  return Printable(name) + (kind == PassKind::kAnalysis ? " (analysis)" : "");
}

/// The first line holds the headings. The last column is text, and goes on the left of its cell so
/// that a long name moves nothing else. A column with no value is left out.
std::string Render(const std::vector<Line>& lines) {
  const std::size_t last = lines.front().size() - 1;
  std::vector<std::size_t> widths(last);
  for (std::size_t column = 0; column < last; ++column) {
    for (auto line = lines.begin() + 1; line != lines.end(); ++line) {
      widths[column] = std::max(widths[column], (*line)[column].size());
    }
    if (widths[column] > 0) widths[column] = std::max(widths[column], lines[0][column].size());
  }
  std::string out;
  for (const Line& line : lines) {
    for (std::size_t column = 0; column < last; ++column) {
      if (widths[column] > 0) out += Format("{:>{}}  ", line[column], widths[column]);
    }
    out += line[last] + '\n';
  }
  return out;
}

std::vector<Line> TreeLines(const std::vector<PassTiming>& passes, std::int64_t total_ns,
                            std::optional<std::int64_t> unaccounted_ns) {
  const bool threaded = std::any_of(passes.begin(), passes.end(), [](const PassTiming& pass) {
    return pass.summed_ns != pass.duration_ns;
  });
  std::vector<Line> lines = {{"wall ms", "self ms", "self %", "summed ms", "runs", "IR before",
                              "IR after", "IR hash", "status", "pass"}};
  for (const PassTiming& pass : passes) {
    lines.push_back({Milliseconds(pass.duration_ns), Milliseconds(pass.self_ns),
                     Share(pass.self_ns, total_ns), threaded ? Milliseconds(pass.summed_ns) : "",
                     std::to_string(pass.runs), Count(pass.ir_before), Count(pass.ir_after),
                     std::string(internal::HashText(pass.ir_hash).view()),
                     std::string(pass.status == Status::kOk ? "" : ToString(pass.status)),
                     std::string(2 * static_cast<std::size_t>(std::max(pass.depth, 0)), ' ') +
                         Label(pass.name, pass.kind)});
  }
  const auto close = [&](Line cells, const char* label) {
    cells.resize(lines.front().size());
    cells.back() = label;
    lines.push_back(std::move(cells));
  };
  if (unaccounted_ns) {
    close({"", Milliseconds(*unaccounted_ns), Share(*unaccounted_ns, total_ns)}, "(unaccounted)");
  }
  close({Milliseconds(total_ns)}, "(total)");
  return lines;
}

/// What stands above and below either table.
std::string Framed(const CompileMetrics& metrics, const std::vector<Line>& lines) {
  std::string out = Format("{}: {}, {} ms", Printable(metrics.name), ToString(metrics.status),
                           Milliseconds(metrics.duration_ns));
  if (!metrics.op.empty()) out += ", op " + metrics.op.ToString();
  if (metrics.plan_hash) out.append(", plan ").append(internal::HashText(metrics.plan_hash).view());
  out += '\n' + Render(lines);
  if (!metrics.participants.empty()) {
    const auto [least, most] = std::minmax_element(
        metrics.participants.begin(), metrics.participants.end(),
        [](const Participant& a, const Participant& b) { return a.instructions < b.instructions; });
    out +=
        Format("participants: {}, instructions: {} ({} to {} each)\n", metrics.participants.size(),
               Count(metrics.instructions), least->instructions, most->instructions);
  }
  if (metrics.dropped_runs > 0) {
    out += Format("runs past the limits, counted in their parent: {}\n", metrics.dropped_runs);
  }
  return out;
}

}  // namespace

std::string_view ToString(PassKind kind) noexcept {
  switch (kind) {
    case PassKind::kStage:
      return "stage";
    case PassKind::kPipeline:
      return "pipeline";
    case PassKind::kAnalysis:
      return "analysis";
    case PassKind::kPass:
      break;
  }
  return "pass";
}

std::string CompileMetrics::ToTable() const {
  return Framed(*this, TreeLines(passes, duration_ns, unaccounted_ns));
}

std::string CompileMetrics::ToFlatTable() const {
  struct Sum {
    std::int64_t self_ns = 0;
    std::int64_t max_ns = 0;
    std::int64_t runs = 0;
  };
  std::map<std::string, Sum> by_name;
  for (const PassTiming& pass : passes) {
    Sum& sum = by_name[Label(pass.name, pass.kind)];
    sum.self_ns += pass.self_ns;
    sum.max_ns = std::max(sum.max_ns, pass.max_ns);
    sum.runs += pass.runs;
  }
  std::multimap<std::int64_t, Line, std::greater<>> sorted;
  for (const auto& [label, sum] : by_name) {
    sorted.emplace(sum.self_ns, Line{Milliseconds(sum.self_ns), Share(sum.self_ns, duration_ns),
                                     std::to_string(sum.runs), Milliseconds(sum.max_ns), label});
  }
  std::vector<Line> lines = {{"self ms", "self %", "runs", "longest ms", "pass"}};
  for (auto& entry : sorted) lines.push_back(std::move(entry.second));
  lines.push_back(
      {Milliseconds(unaccounted_ns), Share(unaccounted_ns, duration_ns), "", "", "(unaccounted)"});
  return Framed(*this, lines);
}

std::ostream& operator<<(std::ostream& out, const CompileMetrics& metrics) {
  return out << metrics.ToTable();
}

std::string ToTable(const std::vector<PassTiming>& passes) {
  std::int64_t total_ns = 0;
  for (const PassTiming& pass : passes) {
    if (!pass.parent) total_ns += pass.duration_ns;
  }
  return Render(TreeLines(passes, total_ns, std::nullopt));
}

}  // namespace rankscope
