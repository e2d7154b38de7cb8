// A compiler for sums, with every stage and pass timed:  build/bin/example_planner
// It needs no collector. Under `rankscope run` the same figures also reach passes.csv.

#include <rankscope/rankscope.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Terms = std::vector<int>;

Terms Parse(const std::string& source) {
  Terms terms;
  std::istringstream words(source);
  for (int term = 0; words >> term;) terms.push_back(term);
  return terms;
}

void DropZeros(Terms& terms) {
  terms.erase(std::remove(terms.begin(), terms.end(), 0), terms.end());
}

std::string Print(const Terms& terms) {
  std::string text;
  for (const int term : terms) text += (text.empty() ? "" : " + ") + std::to_string(term);
  return text;
}

}  // namespace

int main() {
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());

  rankscope::PassManager<Terms> passes;
  passes.Add("drop_zeros", DropZeros);
  passes.Add("sort", [](Terms& terms) { std::sort(terms.begin(), terms.end()); });
  passes.SetIrSize([](const Terms& terms) { return static_cast<std::int64_t>(terms.size()); });

  const rankscope::Planner<std::string, Terms, std::string> planner(Parse, passes, Print);
  const rankscope::CompileResult<std::string> result = planner.Compile("3 0 1 0 2");
  std::cout << result.plan << "\n" << result.metrics.ToTable();
}
