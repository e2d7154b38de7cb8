// The life of the hooks, from being attached to MPI_Finalize.

#include "capture/mpi/hooks.h"

#include <cstdlib>
#include <utility>

#include "capture/mpi/communicators.h"
#include "capture/mpi/payload.h"

namespace rankscope::mpi {
namespace {

/// Small messages come in bursts of millions a second, while the shipper sleeps or has no core.
constexpr std::size_t kRingBytes = std::size_t{16} << 20;
constexpr std::size_t kBufferBytes = std::size_t{128} << 20;

/// The other ranks are killed soon after an abort, and this one must not keep them waiting.
constexpr int kAbortFlushMs = 500;

rankscope_session* session = nullptr;
bool aborting = false;

/// The recorder stops next, before any exit handler or static object that is older than MPI_Init.
void NoteEarlyExit() {
  if (session == nullptr || aborting) return;
  rankscope_note("MPI", "this rank began to exit before MPI_Finalize; later calls have no rows");
}

template <typename... Arguments>
constexpr int Count(int (*)(Arguments...)) {
  return sizeof...(Arguments);
}
#define RANKSCOPE_CHECK(name, count) static_assert(Count(PMPI_##name) == (count));
RANKSCOPE_MPI_HOOKS(RANKSCOPE_CHECK)

int Started(int error) noexcept {
  if (error != MPI_SUCCESS || session != nullptr) return error;
  const rankscope_defaults defaults = {sizeof(defaults), nullptr, kRingBytes, kBufferBytes, 0};
  session = rankscope_session_open_with(&defaults);
  std::atexit(NoteEarlyExit);
  int threads = MPI_THREAD_MULTIPLE;
  PMPI_Query_thread(&threads);
  TableLock::needed = threads == MPI_THREAD_MULTIPLE;
  LearnTypes();
  StartCommunicators();
  return error;
}

}  // namespace

void End(rankscope_call* call, int error, const MPI_Status* received) noexcept {
  if (call == nullptr) return;
  rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
  if (error != MPI_SUCCESS) {
    result.status = RANKSCOPE_FAILED;
  } else if (received != nullptr) {
    int bytes = MPI_UNDEFINED;
    PMPI_Get_count(received, MPI_BYTE, &bytes);
    MPI_Count many = bytes;
    if (bytes == MPI_UNDEFINED) PMPI_Get_elements_x(received, MPI_BYTE, &many);
    result.bytes = many;
    result.peer = received->MPI_SOURCE;
    result.tag = received->MPI_TAG;
  }
  rankscope_call_end(call, &result);
}

}  // namespace rankscope::mpi

using namespace rankscope::mpi;

extern "C" RANKSCOPE_API bool rankscope_mpi_attach(FindNext find) {
  static bool attached = false;
  if (std::exchange(attached, true)) return false;  // Two copies of the preload would loop.
#define RANKSCOPE_FIND(name, count) \
  next.name = reinterpret_cast<decltype(next.name)>(find("MPI_" #name));
  RANKSCOPE_MPI_HOOKS(RANKSCOPE_FIND)
  return true;
}

int rankscope_MPI_Init(int* argc, char*** argv) { return Started(next.Init(argc, argv)); }

int rankscope_MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return Started(next.Init_thread(argc, argv, required, provided));
}

/// Ranks that are done wait here for one that hangs.
int rankscope_MPI_Finalize() {
  const Comm* world = Find(MPI_COMM_WORLD);
  const rankscope_call_start start = Describe(RANKSCOPE_TEARDOWN, RANKSCOPE_BLOCKED, {0, 0});
  rankscope_call* call = world == nullptr ? nullptr : rankscope_call_begin(world->recorded, &start);
  const int error = next.Finalize();
  End(call, error);
  StopCommunicators();
  rankscope_session_close(std::exchange(session, nullptr));
  return error;
}

int rankscope_MPI_Abort(MPI_Comm comm, int code) {
  aborting = true;
  rankscope_note("MPI", "this rank called MPI_Abort");
  rankscope_flush(kAbortFlushMs);
  return next.Abort(comm, code);
}
