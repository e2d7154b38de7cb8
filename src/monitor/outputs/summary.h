#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "monitor/sample.h"

namespace rankscope::monitor {

/// The samples, means and peaks of each GPU, for `HOST.summary.json`.
class Summary {
 public:
  /// Goes on from the summary at `path`, if there is one, as the CSV files beside it go on.
  Summary(std::string path, const std::string& host);
  ~Summary();

  void Add(const Sample& sample);
  void CountUnwritten(std::size_t rows);

  /// Replaces the file in one step. It warns if it cannot.
  void Save() const;

 private:
  struct State;
  std::string path_;
  std::unique_ptr<State> state_;
};

}  // namespace rankscope::monitor
