#pragma once

// What the hooks share. They never communicate, so a job in which only some ranks are captured runs
// as before; and they ask MPI only about arguments that it reads itself.

#include <mpi.h>

#include <cstdint>
#include <mutex>

#include "capture/mpi/functions.h"
#include "rankscope/c.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define RANKSCOPE_DECLARE(name, count) \
  extern "C" RANKSCOPE_API decltype(PMPI_##name) rankscope_MPI_##name;
RANKSCOPE_MPI_HOOKS(RANKSCOPE_DECLARE)

namespace rankscope::mpi {

/// What the program would have called: MPI's own functions, or those of another profiler.
struct NextFunctions {
#define RANKSCOPE_MEMBER(name, count) decltype(&PMPI_##name) name;
  RANKSCOPE_MPI_HOOKS(RANKSCOPE_MEMBER)
};
// NOLINTEND(bugprone-macro-parentheses)
inline NextFunctions next;

/// Guards the tables of communicators and requests, if MPI lets threads call it at once. It is
/// never held across a call to MPI.
class TableLock {
 public:
  TableLock() {
    if (needed) mutex_.lock();
  }
  ~TableLock() {
    if (needed) mutex_.unlock();
  }
  TableLock(const TableLock&) = delete;
  TableLock& operator=(const TableLock&) = delete;

  static inline bool needed = false;

 private:
  static inline std::mutex mutex_;
};

/// Ends a call with what MPI returned. `received` is a receive's status, or null.
void End(rankscope_call* call, int error, const MPI_Status* received = nullptr) noexcept;

inline void SetWait(rankscope_call* call, rankscope_wait wait) noexcept {
  rankscope_calls_wait(&call, 1, wait);
}

/// Where MPI may write a status, also if the program ignores it.
class StatusPlace {
 public:
  explicit StatusPlace(MPI_Status* given) noexcept
      : place_(given == MPI_STATUS_IGNORE ? &own_ : given) {}
  MPI_Status* get() const noexcept { return place_; }

 private:
  MPI_Status own_;
  MPI_Status* place_;
};

}  // namespace rankscope::mpi
