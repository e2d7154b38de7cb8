#pragma once

// Everything but cuda.h, nccl.h, mlir.h and llvm.h, which need their vendors' headers, and c.h.

#include "rankscope/call.h"
#include "rankscope/collective.h"
#include "rankscope/compile_metrics.h"
#include "rankscope/compile_timer.h"
#include "rankscope/config.h"
#include "rankscope/context.h"
#include "rankscope/counters.h"
#include "rankscope/file_sink.h"
#include "rankscope/memory_sink.h"
#include "rankscope/name.h"
#include "rankscope/op_id.h"
#include "rankscope/operation.h"
#include "rankscope/pass_manager.h"
#include "rankscope/planner.h"
#include "rankscope/recorder.h"
#include "rankscope/scope.h"
#include "rankscope/sink.h"
#include "rankscope/snapshot.h"
#include "rankscope/status.h"
#include "rankscope/zmq_sink.h"
