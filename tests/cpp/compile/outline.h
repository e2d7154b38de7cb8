#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "rankscope/compile_metrics.h"

namespace rankscope::test {

using Lines = std::vector<std::string>;

/// Each place as "path", then " xRUNS" unless it ran once, then its status unless that is ok.
inline Lines Outline(const std::vector<PassTiming>& passes, bool with_analyses = true) {
  Lines lines;
  for (const PassTiming& pass : passes) {
    if (pass.kind == PassKind::kAnalysis && !with_analyses) continue;
    std::string& line = lines.emplace_back(pass.path);
    if (pass.runs != 1) line += " x" + std::to_string(pass.runs);
    if (pass.status != Status::kOk) line.append(" ").append(ToString(pass.status));
  }
  return lines;
}

/// The first place with this name. It aborts if there is none, since some tests have no exceptions.
inline const PassTiming& Named(const std::vector<PassTiming>& passes, const std::string& name) {
  for (const PassTiming& pass : passes) {
    if (pass.name == name) return pass;
  }
  std::fprintf(stderr, "no pass %s in\n%s", name.c_str(), ToTable(passes).c_str());
  std::abort();
}

/// On one thread this is the compile's duration.
inline std::int64_t AccountedNs(const CompileMetrics& metrics) {
  std::int64_t sum_ns = metrics.unaccounted_ns;
  for (const PassTiming& pass : metrics.passes) sum_ns += pass.self_ns;
  return sum_ns;
}

}  // namespace rankscope::test
