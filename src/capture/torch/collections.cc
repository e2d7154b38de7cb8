// Times Python's garbage collections. python/src/rankscope/record/torch/training.py installs it.
//
// A callback written in Python would run the handler of any signal that came during the
// collection, and Python discards what a callback raises: Ctrl-C or a handler's exit would be lost.

#include <cstdint>
#include <string_view>
#include <utility>

#include "rankscope/c.h"

namespace {

// Young collections take microseconds, and run hundreds of times a step.
constexpr std::int64_t kLongCollectionNs = 1'000'000;

thread_local std::int64_t began_ns = 0;

}  // namespace

/// `step` is the process's. The other two are what `gc.callbacks` are given.
extern "C" [[gnu::visibility("default")]] void rankscope_torch_collecting(const std::int64_t* step,
                                                                          const wchar_t* phase,
                                                                          const void* /*details*/) {
  const std::int64_t now_ns = rankscope_now_ns();
  if (std::wstring_view(phase) == L"start") {
    began_ns = now_ns;
    return;
  }
  const std::int64_t start_ns = std::exchange(began_ns, 0);
  if (start_ns == 0 || now_ns - start_ns < kLongCollectionNs) return;
  if (*step != RANKSCOPE_NONE) rankscope_set_step(*step);
  rankscope_scope_add(rankscope_name_of("gc"), start_ns, now_ns - start_ns, RANKSCOPE_OK);
}
