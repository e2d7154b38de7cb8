#include "monitor/ports.h"

#include <net/if_arp.h>

#include "base/format.h"
#include "monitor/file.h"
#include "monitor/text.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

std::string_view KindOf(const std::string& name, const std::string& folder) {
  const std::optional<std::int64_t> type = Attribute(folder + "/type").Count();
  if (type == ARPHRD_LOOPBACK || name == "lo") return "loopback";
  // IP over InfiniBand is counted on its RDMA port too.
  if (type == ARPHRD_INFINIBAND || LinkTarget(folder).find("/virtual/") != std::string::npos ||
      Exists(folder + "/bonding") || Exists(folder + "/bridge")) {
    return "virtual";
  }
  return "ethernet";
}

void ChooseCounters(const std::string& folder, Port& port) {
  const auto in_bytes = [&](std::string_view name) {
    port.rx_path = Format("{}/hw_counters/rx_{}", folder, name);
    port.tx_path = Format("{}/hw_counters/tx_{}", folder, name);
    return Exists(port.rx_path);
  };
  if (in_bytes("rdma_ucast_bytes")) return;  // ionic.
  const std::string standard = folder + "/counters/port_rcv_data";
  if (!Exists(standard) && in_bytes("bytes")) return;  // EFA.
  port.rx_path = standard;
  port.tx_path = folder + "/counters/port_xmit_data";
  port.bytes_per_count = 4;  // At any link width.
}

}  // namespace

std::vector<Port> FindInterfaces(const std::string& sysfs, const InterfaceFilter& filter) {
  std::vector<Port> ports;
  for (const std::string& name : ListFolder(sysfs + "/class/net")) {
    if (filter.matches && !filter.matches(name)) continue;
    const std::string folder = Format("{}/class/net/{}", sysfs, name);
    if (!Exists(folder + "/statistics")) continue;
    Port port;
    port.kind = KindOf(name, folder);
    if (!filter.matches) {
      const std::string state = Attribute(folder + "/operstate").text;
      if (port.kind == "loopback" || (state != "up" && state != "unknown")) continue;
    }
    port.name = name;
    port.rx_path = folder + "/statistics/rx_bytes";
    port.tx_path = folder + "/statistics/tx_bytes";
    // In Mb/s. "Unknown" is -1, which older kernels print unsigned.
    const std::int64_t speed = Attribute(folder + "/speed").Count().value_or(0);
    if (speed > 0 && speed != UINT16_MAX && speed != UINT32_MAX) {
      port.link_bytes_per_s = static_cast<double>(speed) * 1e6 / 8;
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

std::vector<Port> FindRdmaPorts(const std::string& sysfs, const InterfaceFilter& filter) {
  std::vector<Port> ports;
  for (const std::string& device : ListFolder(sysfs + "/class/infiniband")) {
    const std::string parent = Format("{}/class/infiniband/{}/ports", sysfs, device);
    for (const std::string& number : ListFolder(parent)) {
      const std::string folder = Format("{}/{}", parent, number);
      Port port;
      port.name = Format("{}:{}", device, number);
      if (filter.matches ? !filter.matches(port.name) && !filter.matches(device)
                         : Attribute(folder + "/state").text.find("DOWN") != std::string::npos) {
        continue;
      }
      port.kind = "rdma";
      ChooseCounters(folder, port);
      const Attribute rate(folder + "/rate");  // "400 Gb/sec (4X NDR)"
      std::string_view rest = rate.text;
      const double gigabits = TakeNumber(rest).value_or(0);
      if (gigabits > 0 && StartsWith(rest, " Gb/sec")) port.link_bytes_per_s = gigabits * 1e9 / 8;
      ports.push_back(std::move(port));
    }
  }
  return ports;
}

}  // namespace rankscope::monitor
