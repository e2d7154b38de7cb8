#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>

#include "cpp/support/recording.h"
#include "rankscope/rankscope.h"

namespace rankscope {
namespace {

struct FromEnv {
  explicit FromEnv(const std::map<std::string, std::string>& variables) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    testing::internal::CaptureStderr();
    config = Config::FromEnv();
    Config::FromEnv();  // A warning is not repeated.
    warning = testing::internal::GetCapturedStderr();
    for (const auto& variable : variables) unsetenv(variable.first.c_str());
  }

  Config config;
  std::string warning;
};

TEST(Config, ReadsTheEnvironment) {
  const FromEnv read({{"RANKSCOPE_ENDPOINT", "[::1]:5555"},
                      {"RANKSCOPE_ROLE", "coordinator"},
                      {"PMI_RANK", "3"},
                      {"SLURM_PROCID", "4"},
                      {"TORCHELASTIC_RESTART_COUNT", "2"},
                      {"RANKSCOPE_BUFFER_MB", "2"},
                      {"RANKSCOPE_RING_KB", "64"},
                      {"RANKSCOPE_EXIT_MS", "0"}});
  EXPECT_EQ(read.warning, "");
  EXPECT_EQ(read.config.endpoint, "[::1]:5555");
  EXPECT_EQ(read.config.role, "coordinator");
  EXPECT_EQ(read.config.rank, 3);
  EXPECT_EQ(read.config.attempt, 2);
  EXPECT_EQ(read.config.buffer_bytes, 2U << 20);
  EXPECT_EQ(read.config.ring_bytes, 64U << 10);
  EXPECT_EQ(read.config.exit_timeout.count(), 0);
}

TEST(Config, ABadVariableWarnsOnceAndSwitchesOff) {
  const FromEnv typo({{std::string("RANKSCOPE_ENDPOINT"), "tpc://localhost:5555"}});
  EXPECT_EQ(typo.warning,
            "rankscope: RANKSCOPE_ENDPOINT=\"tpc://localhost:5555\": unknown scheme \"tpc\"; use "
            "tcp://, ipc:// or file://. Telemetry is off.\n");
  EXPECT_FALSE(Recorder(typo.config).active());

  for (const char* name : {"RANKSCOPE_RANK", "RANKSCOPE_RING_KB", "RANKSCOPE_KEY"}) {
    const FromEnv read({{"RANKSCOPE_ENDPOINT", "localhost:5555"}, {name, "secret\x1b[2J"}});
    EXPECT_EQ(read.config.endpoint, "");
    EXPECT_NE(read.warning.find(name), std::string::npos);
    EXPECT_EQ(read.warning.find('\x1b'), std::string::npos);
    EXPECT_EQ(read.warning.find("secret") == std::string::npos,
              name == std::string("RANKSCOPE_KEY"));
  }
}

TEST(Config, ALaunchersOddVariableIsPassedOver) {
  const FromEnv read(
      {{"RANKSCOPE_ENDPOINT", "localhost:5555"}, {"RANK", "captain"}, {"SLURM_PROCID", "4"}});
  EXPECT_EQ(read.config.endpoint, "localhost:5555");
  EXPECT_EQ(read.config.rank, 4);
}

std::string Refusal(const Config& config) {
  try {
    const Recorder recorder(config);
  } catch (const ConfigError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Config, SetUpThrowsAndNamesTheSetting) {
  Config config;
  for (const char* endpoint : {"localhost", "localhost:0", "localhost:70000", "*:5555", ":5555",
                               "tcp://", "ipc://", "file://", "file:///proc/none/x"}) {
    config.endpoint = endpoint;
    EXPECT_EQ(Refusal(config).rfind("endpoint", 0), 0U) << endpoint << ": " << Refusal(config);
  }
  config.throw_on_error = false;
  EXPECT_FALSE(Recorder(config).active());

  config = {};
  config.sink = std::make_shared<MemorySink>();
  config.ring_bytes = 1;
  EXPECT_EQ(Refusal(config).rfind("ring_bytes", 0), 0U);
}

TEST(Recorder, OnlyOneIsActive) {
  test::Recording first;
  Config config;
  config.sink = std::make_shared<MemorySink>();
  EXPECT_EQ(Refusal(config), "a Recorder is already active in this process");
  {
    Recorder inert{Config()};
    inert.SetEnabled(false);
  }
  EXPECT_TRUE(first.recorder.enabled());
}

}  // namespace
}  // namespace rankscope
