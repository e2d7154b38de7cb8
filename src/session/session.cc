#include "session/session.h"

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/collectors.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/thread.h"
#include "rankscope/file_sink.h"
#include "rankscope/zmq_sink.h"
#include "record/box.h"
#include "record/copies.h"
#include "record/names.h"
#include "record/nvtx.h"
#include "record/ring_pool.h"
#include "record/switches.h"
#include "session/config_limits.h"
#include "ship/shipper.h"
#include "sink/endpoint.h"

namespace rankscope::internal {
namespace {

struct Registry {
  std::mutex mutex;
  std::shared_ptr<Session> session;
  int guests = 0;
};
ProcessLocal<Registry> registry;
std::atomic<bool> exit_handler_added{false};

void CheckRange(const char* setting, std::size_t value, std::size_t least, std::size_t most) {
  if (value < least || value > most) {
    throw ConfigError(Format("{} is {}; it must be from {} to {}", setting, value, least, most));
  }
}

void Check(const Config& config) {
  CheckRange("ring_bytes", config.ring_bytes, kMinRingBytes, kMaxRingBytes);
  CheckRange("buffer_bytes", config.buffer_bytes, kMinBufferBytes, kMaxBufferBytes);
  CheckRange("the length of role", config.role.size(), 0, kMaxNameBytes);
  if (config.rank.value_or(0) < 0) throw ConfigError("rank must not be negative");
  if (config.attempt < 0) throw ConfigError("attempt must not be negative");
  if (config.exit_timeout.count() < 0) throw ConfigError("exit_timeout must not be negative");
}

bool Ships(const Config& config) { return config.sink || !config.endpoint.empty(); }

bool SameDestination(const Config& a, const Config& b) {
  return a.sink == b.sink && (a.sink || a.endpoint == b.endpoint);
}

}  // namespace

std::shared_ptr<MetricsSink> MakeSink(const Config& config) {
  if (config.sink || config.endpoint.empty()) return config.sink;
  constexpr std::string_view kFile = "file://";
  CheckEndpoints("endpoint ", config.endpoint);
  if (config.endpoint.rfind(kFile, 0) == 0) {
    return std::make_shared<FileSink>(config.endpoint.substr(kFile.size()));
  }
  return std::make_shared<ZmqSink>(ChooseEndpoint(config.endpoint, config.rank), config.key);
}

std::shared_ptr<Session> Session::Current() {
  Registry& current = registry.Get();
  const std::lock_guard lock(current.mutex);
  return current.session;
}

std::shared_ptr<Session> Session::Join(const Config& config) { return Enter(config, false); }

void Session::AddGuest(const Config& config) noexcept try {
  Enter(config, true);
} catch (const std::exception& error) {
  Warn(Format("{}. Telemetry is off.", error.what()));
}

std::shared_ptr<Session> Session::Enter(const Config& config, bool guest) {
  Registry& current = registry.Get();
  std::unique_lock lock(current.mutex);
  if (guest) ++current.guests;
  if (config.nvtx && !NvtxBuilt()) {
    Warn("no NVTX ranges: this library was built without the NVTX headers");
  }
  if (!Ships(config) && !(config.nvtx && NvtxBuilt())) return nullptr;
  Check(config);

  const auto fits = [&](const Session& session) {
    return guest || !Ships(config) || SameDestination(config, session.config_);
  };
  if (const std::shared_ptr<Session> old = current.session) {
    old->given_up_ |= old->stopping_.load() || (!fits(*old) && old->recorders_ == 0);
    if (old->given_up_) {
      lock.unlock();
      old->Stop({});
      lock.lock();
    }
  }
  if (!current.session) {
    current.session = Start(config);
  } else if (current.session->given_up_ || !fits(*current.session)) {
    throw ConfigError("a Recorder is already active in this process");
  } else if (!guest) {
    current.session->Admit(config);
  }
  if (!guest) ++current.session->recorders_;
  return current.session;
}

std::shared_ptr<Session> Session::Start(Config config) {
  // The host may change its directory before it exits.
  if (!config.spool.empty()) config.spool = std::filesystem::absolute(config.spool).string();
  std::shared_ptr<MetricsSink> sink = MakeSink(config);
  auto session = std::make_shared<Session>();
  session->config_ = config;
  KeepThisCodeLoaded();
  if (BoxHead* box = Box()) ++box->recorders;  // The last one's keeper lets go.
  RestartRings(config.ring_bytes);
  PrepareBox();
  if (sink) session->shipper_ = Shipper::Start(config, std::move(sink));
  // Handlers run in reverse, so this one comes before those of anything that the sink has set up.
  if (!exit_handler_added.exchange(true)) {
#ifdef __GLIBC__
    on_exit([](int code, void*) { StopAtExit(code & 0xFF); }, nullptr);
#else
    std::atexit([] { StopAtExit(std::nullopt); });
#endif
    std::at_quick_exit([] { StopAtExit(std::nullopt); });
  }
  switches.nvtx.store(config.nvtx && NvtxBuilt());
  SetRecording(true);
  AnnounceRecorder(true);
  WarnOfCopies();
  return session;
}

/// The session's settings hold, but a program knows best who it is.
void Session::Admit(const Config& config) {
  const Config given = Config::FromEnv();
  if (config.rank && config.rank != given.rank) SetRank(*config.rank);
  if (shipper_ && recorders_ == 0 && config.role != given.role) shipper_->SetRole(config.role);
  if (config.nvtx && NvtxBuilt()) switches.nvtx.store(true);
}

RowTotals Session::Leave(std::atomic<bool>& held) noexcept try {
  if (!ours()) return {};
  Registry& current = registry.Get();
  std::unique_lock lock(current.mutex);
  const bool leaving = held.exchange(false);
  if (leaving) --recorders_;
  given_up_ |= stopping_.load() || recorders_ + current.guests == 0;
  if (given_up_) {
    lock.unlock();
    return Stop({});
  }
  if (leaving && recorders_ == 0) SetEnabled(true);  // Guests have no switch.
  lock.unlock();
  if (!shipper_) return {};
  if (leaving) shipper_->Flush(config_.exit_timeout, /*unless_absent=*/true);
  Footprint unused;
  return shipper_->Measure(unused);
} catch (const std::exception& error) {
  Warn(error.what());
  return {};
}

void Session::RemoveGuest() noexcept {
  Registry& current = registry.Get();
  std::unique_lock lock(current.mutex);
  const std::shared_ptr<Session> session = current.session;
  if (--current.guests > 0 || !session || session->recorders_ > 0) return;
  session->given_up_ = true;
  lock.unlock();
  session->Stop({});
}

void Session::StopAtExit(std::optional<int> code) {
  const Ending ending{NowNs(), code, {}, false};
  if (BoxHead* box = Box(); box != nullptr && box->exit_ns == 0) {
    box->exit_code = code.value_or(-1);
    box->exit_ns = *ending.time_ns;
  }
  if (const std::shared_ptr<Session> session = Current()) session->Stop(ending);
}

RowTotals Session::Stop(const Ending& ending) noexcept try {
  if (!ours()) return {};
  if (stopping_.exchange(true)) {
    // No lock: the first caller may be this very thread, interrupted by a handler that exits.
    const auto start = std::chrono::steady_clock::now();
    while (!stopped_.load()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) > config_.exit_timeout)
        return {};
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return totals_;
  }
  SetRecording(false);
  if (!ending.time_ns) WarnOfCopies();
  if (shipper_) totals_ = shipper_->Stop(ending);
  SwitchAllOff();
  {
    Registry& current = registry.Get();
    const std::lock_guard lock(current.mutex);
    current.session.reset();
  }
  stopped_.store(true);
  return totals_;
} catch (const std::exception& error) {
  Warn(error.what());
  stopped_.store(true);
  return {};
}

std::string Session::source() const { return ours() && shipper_ ? shipper_->source() : ""; }

void Session::SetEnabled(bool enabled) noexcept {
  if (!active()) return;
  SetRecording(enabled);
  if (!active()) SetRecording(false);  // Stop came between.
}

void Session::SetRank(int rank) noexcept try {
  if (active() && shipper_) shipper_->SetRank(rank);
} catch (const std::exception& error) {
  Warn(error.what());
}

bool Session::Flush(std::chrono::milliseconds timeout) noexcept try {
  return !ours() || !shipper_ || shipper_->Flush(timeout);
} catch (const std::exception&) {
  return false;
}

}  // namespace rankscope::internal
