#pragma once

#include <memory>

#include "capture/mpi/communicators.h"
#include "capture/mpi/hooks.h"

namespace rankscope::mpi {

/// What is known of an MPI_Request.
struct Request {
  rankscope_call* call = nullptr;  ///< Null while it is not active.
  bool receives = false;
  bool cancelling = false;

  bool persistent = false;
  rankscope_call_start start{};    ///< For each start of a persistent one.
  std::shared_ptr<Comm> comm;      ///< A persistent one's, or the one that it makes.
  MPI_Comm makes = MPI_COMM_NULL;  ///< From MPI_Comm_idup, and usable only at the end.

  // The table's.
  MPI_Request handle = MPI_REQUEST_NULL;
  Request* chain = nullptr;
  bool claimed = false;
};

/// A new entry for a request that MPI has just given out. Null if there is no memory.
Request* Add(MPI_Request handle, rankscope_call* call, bool receives) noexcept;

/// After a call that gives a request: follows it, or ends `call` if that failed.
Request* Follow(rankscope_call* call, int error, const MPI_Request* handle,
                bool receives = false) noexcept;

/// Gives a claimed request another handle.
void Move(Request& request, MPI_Request handle) noexcept;

/// Finds a request and keeps it for this thread, which must give it back with Release or Remove.
/// MPI frees a handle before we hear of it, and may give it to another thread meanwhile. Call these
/// three under the TableLock.
Request* Claim(MPI_Request handle) noexcept;
inline void Release(Request& request) noexcept { request.claimed = false; }
void Remove(Request& request) noexcept;

}  // namespace rankscope::mpi
