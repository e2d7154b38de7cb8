#include "record/switches.h"

#include <pthread.h>

#include "rankscope/scope.h"
#include "record/call_slot.h"
#include "record/cells.h"
#include "record/copies.h"
#include "record/extension.h"
#include "record/operation_slot.h"
#include "record/ring_pool.h"

namespace rankscope {

bool detail::recording = false;

namespace internal {
namespace {

bool box_is_stale = false;

// Nothing is locked before the fork, so the parent never waits. The child lets go of all that is
// the parent's without touching its threads, sockets or locks.
void InChild() {
  SwitchAllOff();
  const bool wiped = ReplaceBox();
  box_is_stale = wiped;
  ForgetRings();
  OperationSlot::ForgetOpen(wiped);
  CallSlot::ForgetOpen(wiped);
  ResetCounts();
  ForEachExtension([](Extension& extension) { extension.AfterFork(); });
}

// It is in this file because whatever records links it, also from the static library.
__attribute__((constructor(102))) void OnLoad() {
  pthread_atfork(nullptr, nullptr, InChild);
  WarnOfCopies();
}

}  // namespace

Switches switches;

void SetRecording(bool on) noexcept { __atomic_store_n(&detail::recording, on, __ATOMIC_SEQ_CST); }

void PrepareBox() noexcept {
  OperationSlot::ForgetTaken();
  CallSlot::ForgetTaken();
  if (!std::exchange(box_is_stale, false)) return;
  BoxNames();
  counter_cells.BoxAll();
  gauge_cells.BoxAll();
  wait_cells.BoxAll();
}

void SwitchAllOff() noexcept {
  SetRecording(false);
  switches.shipping.store(false);
  switches.nvtx.store(false);
  AnnounceRecorder(false);
}

}  // namespace internal
}  // namespace rankscope
