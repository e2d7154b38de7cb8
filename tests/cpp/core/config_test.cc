#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "base/collectors.h"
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

TEST(Config, ABadListNamesItsEntry) {
  const std::map<std::string, std::string> causes = {
      {"localhost:1,", R"("" (entry 2 of 2): it is empty)"},
      {"localhost:1,localhost", R"("localhost" (entry 2 of 2): no port)"},
      {"localhost:1, localhost:2,localhost:1", "(entry 3 of 3): it is listed twice"},
      {"file://a,tcp://localhost:1", "(entry 1 of 2): a list holds only collectors"},
      {"tcp://localhost:1 tcp://localhost:2", "put commas between endpoints"}};
  for (const auto& [list, cause] : causes) {
    Config config;
    config.endpoint = list;
    EXPECT_NE(Refusal(config).find(cause), std::string::npos) << Refusal(config);
    const FromEnv read({{"RANKSCOPE_ENDPOINT", list}, {"RANKSCOPE_SPREAD", "host"}});
    EXPECT_NE(read.warning.find(cause), std::string::npos) << read.warning;
    EXPECT_EQ(read.config.endpoint, "");
  }
  const FromEnv read({{"RANKSCOPE_ENDPOINT", "localhost:1"}, {"RANKSCOPE_SPREAD", "rank"}});
  EXPECT_NE(read.warning.find("neither host nor process"), std::string::npos);
}

TEST(Config, APathKeepsItsCommas) {
  using Entries = std::vector<std::string>;
  EXPECT_EQ(internal::SplitEndpoints("file://a,b "), Entries{"file://a,b "});
  EXPECT_EQ(internal::SplitEndpoints("ipc://a,b, ipc://c,tcp://d:1,e:2\n"),
            (Entries{"ipc://a,b", "ipc://c", "tcp://d:1", "e:2"}));
}

// tests/python/collect/test_endpoint_lists.py has the same values, and tests how they spread.
TEST(Config, AHostHasOneCollector) {
  std::string chosen;
  for (const char* host : {"node001", "node002", "node999", "login", "", "7", "10.0.0.5",
                           "x1000c0s1b0n1", "gpu-12-ib.site3.org", "n12345678901234567890123"}) {
    chosen += std::to_string(internal::CollectorOfHost(host, 7));
  }
  EXPECT_EQ(chosen, "3452133434");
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
