#pragma once

// One NCCL call, and how its row is filled from NCCL's events.

#include <cstdint>

#include "capture/nccl/events.h"

namespace rankscope::nccl_plugin {

struct Call {
  /// Takes what the program asked for. `members` is the communicator's size.
  void Issue(Ticket issued_as, const Event& event, int members);
  /// Takes what NCCL made of it. It may come without `Issue`.
  void Launch(Ticket launched_as, const Event& event, int members);

  /// Valid until the call changes or moves.
  const rankscope_watched_call* Row(const char* device);

  bool is_message() const { return row.kind == RANKSCOPE_SEND || row.kind == RANKSCOPE_RECV; }

  Ticket ticket = 0;
  Ticket group = 0;   ///< The ticket of the first call that was issued with it.
  Ticket kernel = 0;  ///< The ticket of the first call that was launched with it.
  rankscope_context context = RANKSCOPE_CONTEXT_INIT;
  rankscope_watched_call row = RANKSCOPE_WATCHED_CALL_INIT(RANKSCOPE_NONE);
  Word algorithm{};
  Word protocol{};
  bool recorded = false;
  bool in_open_group = false;
  bool over = false;  ///< It only waits to leave its ledger.
  int channels = 0;   ///< Those that NCCL announced. Some may have no work, and never report.
  int began = 0;
  int ended = 0;
  int on_network = 0;
  std::uint64_t first_gpu_ns = 0;
  std::uint64_t last_gpu_ns = 0;
  std::int64_t heard_ns = 0;
};

}  // namespace rankscope::nccl_plugin
