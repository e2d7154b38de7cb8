#include "session/session.h"

#include <cstdlib>
#include <new>

#include "base/clock.h"
#include "base/notices.h"
#include "c/convert.h"
#include "rankscope/scope.h"
#include "record/stack_reader.h"

using rankscope::internal::Session;

struct rankscope_session {
  std::uint32_t fork_generation = rankscope::internal::ForkGeneration();
};

namespace {

bool Unset(const char* variable) noexcept {
  const char* value = std::getenv(variable);
  return value == nullptr || *value == '\0';
}

}  // namespace

rankscope_session* rankscope_session_open() { return rankscope_session_open_with(nullptr); }

rankscope_session* rankscope_session_open_with(const rankscope_defaults* defaults) try {
  rankscope_defaults unset = RANKSCOPE_DEFAULTS_INIT;
  const auto& wanted = rankscope::internal::Complete(defaults, unset);
  rankscope::Config config = rankscope::Config::FromEnv();
  if (wanted.role != nullptr && Unset("RANKSCOPE_ROLE")) config.role = wanted.role;
  if (wanted.ring_bytes != 0 && Unset("RANKSCOPE_RING_KB")) config.ring_bytes = wanted.ring_bytes;
  if (wanted.buffer_bytes != 0 && Unset("RANKSCOPE_BUFFER_MB"))
    config.buffer_bytes = wanted.buffer_bytes;
  if (wanted.spooled_exit_ms > 0 && Unset("RANKSCOPE_EXIT_MS") && !config.spool.empty())
    config.exit_timeout = std::chrono::milliseconds(wanted.spooled_exit_ms);
  auto* session = new rankscope_session;
  Session::AddGuest(config);
  return session;
} catch (const std::exception&) {
  return nullptr;
}

void rankscope_session_close(rankscope_session* session) {
  if (session == nullptr) return;
  if (session->fork_generation == rankscope::internal::ForkGeneration()) Session::RemoveGuest();
  delete session;
}

int rankscope_recording() { return rankscope::detail::Recording() ? 1 : 0; }

int rankscope_flush(int32_t timeout_ms) try {
  const auto session = Session::Current();
  return !session || session->Flush(std::chrono::milliseconds(timeout_ms)) ? 1 : 0;
} catch (const std::exception&) {
  return 0;
}

void rankscope_set_rank(int32_t rank) try {
  const auto session = Session::Current();
  if (session && rank >= 0 && Unset("RANKSCOPE_RANK")) session->SetRank(rank);
} catch (const std::exception&) {
  return;
}

void rankscope_note(const char* subject, const char* reason) {
  if (subject != nullptr) rankscope::internal::SetNote(subject, reason == nullptr ? "" : reason);
}

void rankscope_set_stack_reader(rankscope_stack_reader reader) {
  rankscope::internal::stack_reader.store(reader);
}

int64_t rankscope_now_ns() { return rankscope::internal::NowNs(); }
