#include "rankscope/recorder.h"

#include "base/format.h"
#include "base/notices.h"
#include "rankscope/scope.h"
#include "session/session.h"

namespace rankscope {

struct Recorder::State {
  std::shared_ptr<internal::Session> session;
  std::atomic<bool> held{true};
};

Recorder::Recorder(const Config& config) {
  try {
    auto state = std::make_shared<State>();
    state->session = internal::Session::Join(config);
    if (state->session) state_ = std::move(state);
  } catch (const std::exception& error) {
    if (config.throw_on_error) throw ConfigError(error.what());
    internal::Warn(internal::Format("{}. This Recorder is off.", error.what()));
  }
}

// After a fork the parent's registry still holds the session, so the child destroys none of it.
Recorder::~Recorder() { Stop(); }

bool Recorder::active() const noexcept {
  return state_ && state_->held && state_->session->active();
}

std::string Recorder::source() const { return state_ ? state_->session->source() : ""; }

void Recorder::SetEnabled(bool enabled) noexcept {
  if (active()) state_->session->SetEnabled(enabled);
}

bool Recorder::enabled() const noexcept { return active() && detail::Recording(); }

bool Recorder::Flush(std::chrono::milliseconds timeout) noexcept {
  return !state_ || state_->session->Flush(timeout);
}

RowTotals Recorder::Stop() noexcept {
  return state_ ? state_->session->Leave(state_->held) : RowTotals();
}

}  // namespace rankscope
