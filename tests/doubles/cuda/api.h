#pragma once

// How each function of the driver's double begins.

#include "doubles/cuda/machine.h"

#define RANKSCOPE_TRY(expression)                                                 \
  do {                                                                            \
    if (const CUresult tried = (expression); tried != CUDA_SUCCESS) return tried; \
  } while (false)

/// Declares `machine`, locked, and returns early with any error that comes before the call's own.
#define RANKSCOPE_ENTER_AS(despite_fault)                                              \
  static ::rankscope::doubles::Entry& entry = ::rankscope::doubles::EntryOf(__func__); \
  ::rankscope::doubles::Locked machine;                                                \
  RANKSCOPE_TRY(::rankscope::doubles::Enter(machine, entry, despite_fault))

#define RANKSCOPE_ENTER() RANKSCOPE_ENTER_AS(false)
#define RANKSCOPE_ENTER_DESPITE_FAULT() RANKSCOPE_ENTER_AS(true)

namespace rankscope::doubles {

inline CUresult CurrentContext(CUcontext& context) {
  context = ThisThread().current();
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return context->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace rankscope::doubles
