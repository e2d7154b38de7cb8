#include "doubles/control.h"

#include "doubles/cuda/machine.h"

namespace rankscope::doubles {
namespace {

Entry& Named(const Locked& machine, const std::string& call) {
  return call == "*" ? machine->any : machine->entries[call];
}

}  // namespace

void Reset(const Behaviour& behaviour) {
  const Locked machine;
  if (machine->blocked_calls > 0) Violation("Reset while a call is blocked");
  for (CUctx_st& context : machine->primaries) {
    machine->Deactivate(&context);
    context.references = 0;
    context.id = 0;
  }
  for (CUctx_st& context : machine->contexts) machine->Deactivate(&context);
  for (auto& [name, entry] : machine->entries) entry = {};
  machine->any = {};
  machine->actions.clear();
  machine->behaviour = behaviour;
  machine->synchronising_forbidden = false;
  machine->initialised = false;
  machine->sticky = CUDA_SUCCESS;
  machine->advanced_ns = 0;
  machine->contexts_created = {};
  ThisThread().depth = 0;
  ThisThread().mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void Advance(std::int64_t ns) {
  const Locked machine;
  // In steps, so that each delayed action happens at its own time.
  while (!machine->actions.empty() && machine->actions.begin()->first - machine->Now() <= ns) {
    const std::int64_t step_ns =
        std::max<std::int64_t>(machine->actions.begin()->first - machine->Now(), 0);
    machine->advanced_ns += step_ns;
    ns -= step_ns;
    machine->Pump();
  }
  machine->advanced_ns += ns;
  machine->Pump();
}

CUresult Launch(CUstream stream, std::int64_t duration_ns) {
  const Locked machine;
  const CUresult result = machine->Resolve(stream, ThisThread().current());
  if (result != CUDA_SUCCESS) return result;
  return machine->Submit(stream, [duration_ns](CUstream on) {
    Op op;
    op.duration_ns = duration_ns;
    Machine::Get().Queue(on, std::move(op));
  });
}

void Fail(const std::string& call, CUresult error, int after) {
  const Locked machine;
  Entry& entry = Named(machine, call);
  entry.error = error;
  entry.error_after = after;
}

void Block(const std::string& call, Callers callers) {
  const Locked machine;
  Named(machine, call).blocked = callers;
}

void Unblock() {
  const Locked machine;
  for (auto& [name, entry] : machine->entries) entry.blocked.reset();
  machine->any.blocked.reset();
  machine->unblocked.notify_all();
}

int BlockedCalls() { return Locked()->blocked_calls; }

void ForbidSynchronising(bool forbid) { Locked()->synchronising_forbidden = forbid; }

std::int64_t Calls(const std::string& call) {
  const Locked machine;
  return Named(machine, call).calls;
}

int ContextsCreated(int device) { return Locked()->contexts_created.at(device); }

bool InsideDouble() { return ThisThread().inside > 0; }

}  // namespace rankscope::doubles
