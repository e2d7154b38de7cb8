#include <gtest/gtest.h>

#include "cpp/monitor/scratch_folder.h"
#include "monitor/sources/nic_source.h"

namespace rankscope::monitor {
namespace {

using internal::kSecondNs;

class NicTest : public testing::Test {
 protected:
  void Interface(const std::string& name, const std::string& state = "up") {
    sysfs_.Write("class/net/" + name + "/operstate", state);
    Bytes(name, 0, 0);
  }

  void Bytes(const std::string& name, std::int64_t rx, std::int64_t tx) {
    sysfs_.Write("class/net/" + name + "/statistics/rx_bytes", std::to_string(rx));
    sysfs_.Write("class/net/" + name + "/statistics/tx_bytes", std::to_string(tx));
  }

  void Rdma(const std::string& device, const std::string& file, const std::string& text) {
    sysfs_.Write("class/infiniband/" + device + "/ports/1/" + file, text);
  }

  void RdmaData(const std::string& device, const std::string& count) {
    Rdma(device, "counters/port_rcv_data", count);
    Rdma(device, "counters/port_xmit_data", count);
  }

  Sample After(std::int64_t elapsed_ns) {
    now_ns_ += elapsed_ns;
    Sample sample;
    source_.Read(sample);
    return sample;
  }

  /// eth0's rate of receiving, once its counter has reached `bytes` a second later.
  double RateAt(std::int64_t bytes) {
    Bytes("eth0", bytes, 0);
    return After(kSecondNs).nics.at(0).rx_bytes_per_s;
  }

  std::string Listing() {
    const Sample sample = After(3 * kSecondNs);
    std::string text;
    for (const NicRow& row : sample.nics) {
      text.append(row.interface.view()).append("=").append(row.kind.view()).append(" ");
    }
    return text;
  }

  ScratchFolder sysfs_;
  InterfaceFilter filter_;
  std::int64_t now_ns_ = 0;
  NicSource source_{[this] {
                      std::vector<Port> ports = FindInterfaces(sysfs_.path(), filter_);
                      for (Port& port : FindRdmaPorts(sysfs_.path(), filter_))
                        ports.push_back(port);
                      return ports;
                    },
                    [this] { return now_ns_; }};
};

TEST_F(NicTest, DividesByMeasuredTime) {
  Interface("eth0");
  sysfs_.Write("class/net/eth0/speed", "100000");
  EXPECT_TRUE(IsNull(After(0).nics.at(0).rx_bytes_per_s));
  Bytes("eth0", 1000, 3000);
  const NicRow row = After(kSecondNs / 4).nics.at(0);
  EXPECT_EQ(row.rx_bytes, 1000);
  EXPECT_EQ(row.tx_bytes, 3000);
  EXPECT_EQ(row.rx_bytes_per_s, 4000);
  EXPECT_EQ(row.tx_bytes_per_s, 12000);
  EXPECT_EQ(row.link_bytes_per_s, 12.5e9);
}

TEST_F(NicTest, UnknownSpeedIsNull) {
  Interface("eth0");
  for (const char* speed : {"-1", "0", "4294967295", ""}) {
    sysfs_.Write("class/net/eth0/speed", speed);
    EXPECT_TRUE(IsNull(After(3 * kSecondNs).nics.at(0).link_bytes_per_s)) << speed;
  }
}

TEST_F(NicTest, ResetIsAGap) {
  Interface("eth0");
  RateAt(1'000'000);
  EXPECT_TRUE(IsNull(RateAt(500)));
  EXPECT_EQ(RateAt(700), 200);
  EXPECT_TRUE(IsNull(RateAt(0)));
  EXPECT_EQ(RateAt(300), 300);
  EXPECT_EQ(RateAt(5300), 5000);
}

TEST_F(NicTest, PassingZeroIsNoSpike) {
  Interface("eth0");
  RateAt(1'000'000'000'000);
  EXPECT_TRUE(IsNull(RateAt(0)));
  RateAt(0);
  EXPECT_TRUE(IsNull(RateAt(1'000'000'000'100)));
  EXPECT_EQ(RateAt(1'000'000'000'150), 50);
}

TEST_F(NicTest, WhatMayBeA32BitWrapIsAGap) {
  Interface("eth0");
  RateAt(4'294'967'000);
  EXPECT_TRUE(IsNull(RateAt(100)));
  EXPECT_EQ(RateAt(400), 300);
}

TEST_F(NicTest, BusyRdmaShowsBesideIdleEthernetAtAnyWidth) {
  Interface("eth0");
  const std::pair<const char*, const char*> links[] = {{"mlx5_0", "2.5 Gb/sec (1X SDR)"},
                                                       {"mlx5_1", "200 Gb/sec (2X NDR)"},
                                                       {"mlx5_2", "400 Gb/sec (4X NDR)"}};
  for (const auto& [device, rate] : links) {
    Rdma(device, "rate", rate);
    RdmaData(device, "0");
  }
  After(0);
  for (const auto& link : links) RdmaData(link.first, "250");
  const Sample sample = After(kSecondNs);
  ASSERT_EQ(sample.nics.size(), 4U);
  EXPECT_EQ(sample.nics[0].rx_bytes_per_s, 0);
  for (std::size_t i = 1; i < 4; ++i) {
    EXPECT_EQ(sample.nics[i].rx_bytes, 1000);
    EXPECT_EQ(sample.nics[i].tx_bytes_per_s, 1000);
  }
  EXPECT_EQ(sample.nics[1].link_bytes_per_s, 312.5e6);
  EXPECT_EQ(sample.nics[3].link_bytes_per_s, 50e9);
  EXPECT_TRUE(sample.notes.empty());
}

TEST_F(NicTest, RateAboveTheLinkIsKeptAndFlagged) {
  Rdma("mlx5_0", "rate", "8 Gb/sec (1X QDR)");
  RdmaData("mlx5_0", "0");
  After(0);
  RdmaData("mlx5_0", "900000000");
  const Sample sample = After(kSecondNs);
  EXPECT_EQ(sample.nics.at(0).rx_bytes_per_s, 3.6e9);
  EXPECT_EQ(sample.notes.at("mlx5_0:1 rate").reason.find("above the link's speed"), 0U);
}

TEST_F(NicTest, UnreadablePortCostsOnlyItselfAndIsRetried) {
  RdmaData("mlx5_1", "10");
  const std::pair<const char*, const char*> cases[] = {{"N/A (no PMA)", "N/A (no PMA)"},
                                                       {"4294967295", "counter is full"},
                                                       {"9223372036854775807", "holds"},
                                                       {"-4", "holds"}};
  for (const auto& [text, reason] : cases) {
    RdmaData("mlx5_0", text);
    const Sample sample = After(kSecondNs);
    ASSERT_EQ(sample.nics.size(), 1U) << text;
    EXPECT_EQ(sample.nics[0].interface.view(), "mlx5_1:1");
    EXPECT_NE(sample.notes.at("mlx5_0:1").reason.find(reason), std::string::npos);
  }
  RdmaData("mlx5_0", "10");
  EXPECT_EQ(After(kSecondNs).nics.size(), 2U);
}

TEST_F(NicTest, HardwareCountersAreInBytes) {
  Rdma("efa_0", "hw_counters/rx_bytes", "123");
  Rdma("efa_0", "hw_counters/tx_bytes", "456");
  const NicRow row = After(0).nics.at(0);
  EXPECT_EQ(row.rx_bytes, 123);
  EXPECT_EQ(row.tx_bytes, 456);
}

TEST_F(NicTest, IonicCountsItsOwnWay) {
  RdmaData("ionic_0", "0");
  Rdma("ionic_0", "hw_counters/rx_rdma_ucast_bytes", "123");
  Rdma("ionic_0", "hw_counters/tx_rdma_ucast_bytes", "456");
  const NicRow row = After(0).nics.at(0);
  EXPECT_EQ(row.rx_bytes, 123);
  EXPECT_EQ(row.tx_bytes, 456);
}

TEST_F(NicTest, DefaultIsAllThatAreUpButLoopback) {
  for (const char* name : {"eth10", "eth2", "bond0", "ib0"}) Interface(name);
  Interface("lo", "unknown");
  Interface("eth3", "down");
  sysfs_.Write("class/net/bond0/bonding/slaves", "eth2");
  sysfs_.Write("class/net/ib0/type", "32");
  sysfs_.Write("class/net/bonding_masters", "bond0");
  Interface("../../devices/virtual/net/tun0", "unknown");
  std::filesystem::create_symlink("../../devices/virtual/net/tun0",
                                  sysfs_.path() + "/class/net/tun0");
  RdmaData("mlx5_0", "0");
  Rdma("mlx5_0", "state", "1: DOWN");
  EXPECT_EQ(Listing(), "bond0=virtual eth2=ethernet eth10=ethernet ib0=virtual tun0=virtual ");

  filter_.matches = [](const std::string& name) {
    return name == "lo" || name == "eth3" || name == "mlx5_0";
  };
  EXPECT_EQ(Listing(), "eth3=ethernet lo=loopback mlx5_0:1=rdma ");
}

TEST_F(NicTest, InterfacesComeAndGoWithoutDisturbingOthers) {
  Interface("eth0");
  Interface("eth1");
  After(0);
  Interface("eth2");
  std::filesystem::remove_all(sysfs_.path() + "/class/net/eth1");
  Bytes("eth0", 400, 0);
  const Sample sample = After(4 * kSecondNs);
  ASSERT_EQ(sample.nics.size(), 2U);
  EXPECT_EQ(sample.nics[0].rx_bytes_per_s, 100);
  EXPECT_EQ(sample.nics[1].interface.view(), "eth2");
}

}  // namespace
}  // namespace rankscope::monitor
