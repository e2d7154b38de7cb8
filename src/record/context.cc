#include "rankscope/context.h"

#include "record/ring_pool.h"

namespace rankscope {

ContextScope::ContextScope(const Context& context) noexcept
    : outer_(internal::thread_state.context) {
  Context& current = internal::thread_state.context;
  if (!context.op.empty()) current.op = context.op;
  if (context.step) current.step = context.step;
  if (!context.origin.empty()) current.origin = context.origin;
  if (context.rank) current.rank = context.rank;
  internal::ContextChanged();
}

ContextScope::~ContextScope() {
  internal::thread_state.context = outer_;
  internal::ContextChanged();
}

Context CurrentContext() noexcept { return internal::thread_state.context; }

}  // namespace rankscope
