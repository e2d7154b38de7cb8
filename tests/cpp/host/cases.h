#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace rankscope::test {

/// Runs the case that the first argument names.
inline int RunCase(int argc, char** argv, const std::map<std::string, void (*)()>& cases) {
  const auto found = cases.find(argc == 2 ? argv[1] : "");
  if (found == cases.end()) {
    std::fprintf(stderr, "usage: %s CASE\n", argv[0]);
    return 2;
  }
  found->second();
  return 0;
}

inline void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}

}  // namespace rankscope::test
