#pragma once

#include <cstdint>
#include <optional>

#include "rankscope/export.h"
#include "rankscope/name.h"
#include "rankscope/op_id.h"
#include "rankscope/scope.h"

namespace rankscope {

/// What a thread is working on. A record takes the context in force when it begins.
struct Context {
  OpId op;
  std::optional<std::int64_t> step;
  Name origin;              ///< The pass that emitted the work.
  std::optional<int> rank;  ///< The world rank, for a process that drives several.
};

/// Stamps this thread's records until it ends. Fields left unset keep the enclosing scope's values.
class RANKSCOPE_API ContextScope : detail::StackOnly {
 public:
  explicit ContextScope(const Context& context) noexcept;
  ~ContextScope();

 private:
  Context outer_;
};

/// This thread's context, for instance to hand on to another thread.
RANKSCOPE_API Context CurrentContext() noexcept;

}  // namespace rankscope
