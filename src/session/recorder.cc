// Where the parts meet: a Config becomes a sink and a shipper, tied to the life of the process.

#include "rankscope/recorder.h"

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/fork.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/thread.h"
#include "rankscope/file_sink.h"
#include "rankscope/zmq_sink.h"
#include "record/names.h"
#include "record/nvtx.h"
#include "record/ring_pool.h"
#include "record/switches.h"
#include "session/config_limits.h"
#include "ship/shipper.h"
#include "sink/endpoint.h"

namespace rankscope {
namespace {

using internal::Format;

using internal::Shipper;

void CheckRange(const char* setting, std::size_t value, std::size_t least, std::size_t most) {
  if (value < least || value > most) {
    throw ConfigError(Format("{} is {}; it must be from {} to {}", setting, value, least, most));
  }
}

void Check(const Config& config) {
  using namespace internal;
  CheckRange("ring_bytes", config.ring_bytes, kMinRingBytes, kMaxRingBytes);
  CheckRange("buffer_bytes", config.buffer_bytes, kMinBufferBytes, kMaxBufferBytes);
  CheckRange("the length of role", config.role.size(), 0, kMaxNameBytes);
  if (config.rank.value_or(0) < 0) throw ConfigError("rank must not be negative");
  if (config.attempt < 0) throw ConfigError("attempt must not be negative");
  if (config.exit_timeout.count() < 0) throw ConfigError("exit_timeout must not be negative");
}

std::shared_ptr<MetricsSink> MakeSink(const Config& config) {
  if (config.sink || config.endpoint.empty()) return config.sink;
  constexpr std::string_view kFile = "file://";
  if (config.endpoint.size() > kFile.size() && config.endpoint.rfind(kFile, 0) == 0) {
    return std::make_shared<FileSink>(config.endpoint.substr(kFile.size()));
  }
  return std::make_shared<ZmqSink>(config.endpoint, config.key);
}

/// From one Recorder's start to its stop.
class Session {
 public:
  static std::shared_ptr<Session> Start(Config config, std::shared_ptr<MetricsSink> sink);

  /// False in the child of a fork, where its thread does not exist and its locks may be held.
  bool ours() const noexcept { return fork_generation_ == internal::ForkGeneration(); }
  bool active() const noexcept { return ours() && !stopping_.load(); }
  Shipper* shipper() const noexcept { return ours() ? shipper_.get() : nullptr; }

  void SetEnabled(bool enabled) noexcept {
    if (!active()) return;
    internal::SetRecording(enabled);
    if (!active()) internal::SetRecording(false);  // Stop came between.
  }

  RowTotals Stop(bool exiting) noexcept;

 private:
  static void StopAtExit();

  const std::uint32_t fork_generation_ = internal::ForkGeneration();
  std::shared_ptr<Shipper> shipper_;
  std::chrono::milliseconds exit_timeout_{};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> stopped_{false};
  RowTotals totals_;
};

struct ActiveSession {
  std::mutex mutex;
  std::shared_ptr<Session> session;
};
internal::ProcessLocal<ActiveSession> active_session;
std::atomic<bool> exit_handler_added{false};

std::shared_ptr<Session> Session::Start(Config config, std::shared_ptr<MetricsSink> sink) {
  Check(config);
  // The host may change its directory before it exits.
  if (!config.spool.empty()) config.spool = std::filesystem::absolute(config.spool).string();

  ActiveSession& current = active_session.Get();
  const std::lock_guard lock(current.mutex);
  if (current.session) throw ConfigError("a Recorder is already active in this process");
  auto session = std::make_shared<Session>();
  session->exit_timeout_ = config.exit_timeout;
  internal::KeepThisCodeLoaded();
  internal::RestartRings(config.ring_bytes);
  if (sink) session->shipper_ = Shipper::Start(config, std::move(sink));
  // Handlers run in reverse, so this one comes before those of anything that the sink has set up.
  if (!exit_handler_added.exchange(true)) {
    std::atexit(StopAtExit);
    std::at_quick_exit(StopAtExit);
  }
  internal::switches.nvtx.store(config.nvtx && internal::NvtxBuilt());
  internal::SetRecording(true);
  return current.session = session;
}

void Session::StopAtExit() {
  ActiveSession& current = active_session.Get();
  std::unique_lock lock(current.mutex);
  const std::shared_ptr<Session> session = current.session;
  lock.unlock();
  if (session) session->Stop(true);
}

RowTotals Session::Stop(bool exiting) noexcept try {
  if (!ours()) return {};
  if (stopping_.exchange(true)) {
    // No lock: the first caller may be this very thread, interrupted by a handler that exits.
    const auto start = std::chrono::steady_clock::now();
    while (!stopped_.load()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) > exit_timeout_) return {};
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return totals_;
  }
  internal::SetRecording(false);
  if (shipper_) totals_ = shipper_->Stop(exiting);
  internal::SwitchAllOff();
  {
    ActiveSession& current = active_session.Get();
    const std::lock_guard lock(current.mutex);
    current.session.reset();
  }
  stopped_.store(true);
  return totals_;
} catch (const std::exception& error) {
  internal::Warn(error.what());
  stopped_.store(true);
  return {};
}

}  // namespace

struct Recorder::State {
  std::shared_ptr<Session> session;
};

Recorder::Recorder(const Config& config) {
  try {
    if (config.nvtx && !internal::NvtxBuilt()) {
      internal::Warn("no NVTX ranges: this library was built without the NVTX headers");
    }
    std::shared_ptr<MetricsSink> sink = MakeSink(config);
    if (!sink && !(config.nvtx && internal::NvtxBuilt())) return;
    auto state = std::make_shared<State>();
    state->session = Session::Start(config, std::move(sink));
    state_ = std::move(state);
  } catch (const std::exception& error) {
    if (config.throw_on_error) throw ConfigError(error.what());
    internal::Warn(Format("{}. This Recorder is off.", error.what()));
  }
}

// After a fork the parent's registry still holds the session, so the child destroys none of it.
Recorder::~Recorder() { Stop(); }

bool Recorder::active() const noexcept { return state_ && state_->session->active(); }

std::string Recorder::source() const {
  const Shipper* shipper = state_ ? state_->session->shipper() : nullptr;
  return shipper == nullptr ? "" : shipper->source();
}

void Recorder::SetEnabled(bool enabled) noexcept {
  if (state_) state_->session->SetEnabled(enabled);
}

bool Recorder::enabled() const noexcept { return active() && detail::Recording(); }

bool Recorder::Flush(std::chrono::milliseconds timeout) noexcept try {
  Shipper* shipper = state_ ? state_->session->shipper() : nullptr;
  return shipper == nullptr || shipper->Flush(timeout);
} catch (const std::exception&) {
  return false;
}

RowTotals Recorder::Stop() noexcept { return state_ ? state_->session->Stop(false) : RowTotals(); }

}  // namespace rankscope
