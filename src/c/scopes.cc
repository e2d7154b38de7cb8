// Names, context, scopes and counters.

#include "c/convert.h"
#include "rankscope/counters.h"
#include "record/names.h"
#include "record/ring_pool.h"
#include "record/scope.h"
#include "wire/rows.h"

using namespace rankscope;
using namespace rankscope::internal;

rankscope_name rankscope_name_of(const char* text) { return Name(text).id(); }

void rankscope_context_get(rankscope_context* context) {
  if (context == nullptr) return;
  const Context& current = thread_state.context;
  rankscope_context all = {context->size, current.step.value_or(RANKSCOPE_NONE),
                           current.rank.value_or(RANKSCOPE_NONE), current.origin.id(), ""};
  OpId::TextBuffer op;
  current.op.Format(op).copy(all.op, sizeof(all.op) - 1);
  std::memcpy(context, &all, std::min(all.size, sizeof(all)));
}

void rankscope_context_set(const rankscope_context* context) {
  rankscope_context unset = RANKSCOPE_CONTEXT_INIT;
  const auto& all = Complete(context, unset);
  const std::string_view op(all.op, strnlen(all.op, sizeof(all.op)));
  thread_state.context = {OpId::Parse(op).value_or(OpId()), Given(all.step), NameOf(all.origin),
                          Given(all.rank)};
  ContextChanged();
}

void rankscope_set_step(int64_t step) {
  if (thread_state.context.step == Given(step)) return;
  thread_state.context.step = Given(step);
  ContextChanged();
}

rankscope_scope rankscope_scope_begin(rankscope_name name) {
  const detail::Ticket ticket =
      detail::Recording() ? detail::BeginScope(NameOf(name)) : detail::Ticket();
  return {ticket.owner, ticket.position};
}

void rankscope_scope_end(rankscope_scope scope, int32_t status) {
  if (scope.owner != nullptr) detail::EndScope({scope.owner, scope.position}, StatusOf(status));
}

void rankscope_scope_add(rankscope_name name, int64_t start_ns, int64_t duration_ns,
                         int32_t status) {
  AddScope(NameOf(name), OrNull<I64>(Given(start_ns)), OrNull<I64>(Given(duration_ns)),
           StatusOf(status));
}

void rankscope_counter_add(rankscope_name name, uint64_t amount) {
  Counter(NameOf(name)).Add(amount);
}

void rankscope_gauge_set(rankscope_name name, double value) { Gauge(NameOf(name)).Set(value); }
