#include "monitor/sources/nvidia_smi.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include "cpp/monitor/scratch_folder.h"
#include "monitor/sources/throttle.h"

namespace rankscope::monitor {
namespace {

Sample Parse(const std::string& output) {
  Sample sample;
  ParseSmiTable(output, 1, sample);
  return sample;
}

TEST(SmiTable, ReadsByHeaderWithOrWithoutUnits) {
  const std::string header =
      "power.draw [W], uuid, fan.speed [%], index, memory.used [MiB], utilization.gpu [%], "
      "clocks_event_reasons.active, clocks_event_reasons_counters.sw_power_cap [us], "
      "clocks_event_reasons_counters.hw_thermal_slowdown [us], name\n";
  for (const char* line :
       {"301.25 W, GPU-a, [N/A], 3, 2048 MiB, 97 %, 0x0000000000000045, 20 us, 3 us, Big, Fast\n",
        "301.25, GPU-a, [N/A], 3, 2048, 97, 0x0000000000000045, 20, 3, Big, Fast\r\n"}) {
    const Sample sample = Parse(header + line);
    const GpuRow& row = sample.gpus.at(0);
    EXPECT_EQ(row.index, 3);
    EXPECT_EQ(row.uuid.view(), "GPU-a");
    EXPECT_EQ(row.model.view(), "Big, Fast");
    EXPECT_EQ(row.power_w, 301.25);
    EXPECT_EQ(row.util_pct, 97);
    EXPECT_EQ(row.memory_used_bytes, std::int64_t{2} << 30);
    EXPECT_EQ(row.throttle.view(), "sw_power_cap|hw_thermal_slowdown");
    EXPECT_EQ(row.throttled_ns, 23'000);
    EXPECT_TRUE(IsNull(row.ecc_errors));
  }
}

TEST(SmiTable, AnythingButANumberIsNullWithItsReason) {
  for (const std::string odd :
       {"[N/A]", "N/A", "[Not Supported]", "[Unknown Error]", "[GPU requires reset]",
        "[Requested functionality has been deprecated]", "nan", "inf", "1e999", "1.2.3", ""}) {
    const Sample sample =
        Parse("index, uuid, power.draw [W], temperature.gpu\n0, GPU-a, " + odd + ", 61\n");
    EXPECT_TRUE(IsNull(sample.gpus.at(0).power_w)) << odd;
    EXPECT_EQ(sample.gpus.at(0).temperature_c, 61);
    EXPECT_NE(sample.notes.at("nvidia 0 fields").reason.find("no power_w: " + odd),
              std::string::npos);
  }
}

TEST(SmiTable, BadLinesAndEmptyGpusCostOnlyThemselves) {
  Sample sample;
  const std::string_view stray = ParseSmiTable(
      "WARNING: infoROM is corrupted\nindex, uuid, memory.used [MiB]\n0, GPU-a, [GPU is lost]\n"
      "Unable to determine the device handle\n2, GPU-c, 99999999999999999999 MiB\n3, GPU-d, 1 "
      "MiB\n4",
      1, sample);
  EXPECT_EQ(stray, "WARNING: infoROM is corrupted");
  ASSERT_EQ(sample.gpus.size(), 1U);
  EXPECT_EQ(sample.gpus[0].index, 3);
  EXPECT_EQ(sample.notes.at("nvidia 0").kind, Note::Kind::kProblem);
}

TEST(ThrottleNames, IdleIsNotThrottling) {
  EXPECT_EQ(ThrottleNames(0), "none");
  EXPECT_EQ(ThrottleNames(1), "none");
  EXPECT_EQ(ThrottleNames(0x88), "hw_slowdown|hw_power_brake_slowdown");
  EXPECT_EQ(ThrottleNames(std::uint64_t{1} << 40), "other");
}

class NvidiaSmiTest : public testing::Test {
 protected:
  std::string Script(const std::string& body) {
    std::string path = folder_.Write("nvidia-smi", "#!/bin/sh\n" + body);
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  ScratchFolder folder_;
  Sample sample_;
};

TEST_F(NvidiaSmiTest, AsksAgainWithoutFieldsThatTheDriverRefuses) {
  NvidiaSmi smi(Script(R"(
    for field in clocks_event_reasons.active temperature.memory; do
      case "$1" in *$field*) echo "Field \"$field\" is not a valid field to query."; exit 2; esac
    done
    case "$1" in *clocks_throttle_reasons.active*) ;; *) exit 3; esac
    printf 'index, uuid, clocks_throttle_reasons.active\n0, GPU-a, 0x4\n')"));
  EXPECT_EQ(smi.Read(sample_), "");
  EXPECT_EQ(sample_.gpus.at(0).throttle.view(), "sw_power_cap");
}

TEST_F(NvidiaSmiTest, SaysWhyThereIsNoReading) {
  EXPECT_EQ(NvidiaSmi(folder_.path() + "/none").Read(sample_), NvidiaSmi::kNotInstalled);
  EXPECT_EQ(NvidiaSmi(Script("echo No devices were found >&2; exit 6")).Read(sample_),
            "No devices were found");
  EXPECT_EQ(NvidiaSmi(Script("exit 9")).Read(sample_), "no readings, exit status 9");
}

TEST_F(NvidiaSmiTest, OneThatNeverEndsIsKilledAndReaped) {
  for (const char* body : {"sleep 600", "exec sleep 600 >&- 2>&-", "yes"}) {
    NvidiaSmi smi(Script(body), std::chrono::milliseconds(100));
    EXPECT_EQ(smi.Read(sample_), "killed, since it did not finish");
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
  }
}

}  // namespace
}  // namespace rankscope::monitor
