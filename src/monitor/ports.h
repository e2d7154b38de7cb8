#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::monitor {

/// Which interfaces to read. Without `matches`: all that are up, but for loopback.
struct InterfaceFilter {
  std::string pattern;
  std::function<bool(const std::string&)> matches;
};

/// A network interface or an RDMA port, as sysfs shows it.
struct Port {
  std::string name;  ///< `eth0`, or `mlx5_0:1` for a device's port.
  std::string_view kind;
  std::string rx_path;
  std::string tx_path;
  std::int64_t bytes_per_count = 1;
  std::optional<double> link_bytes_per_s;
};

/// Whether traffic on this kind of port is real, and counted on no other.
inline bool IsPhysical(std::string_view kind) { return kind == "ethernet" || kind == "rdma"; }

std::vector<Port> FindInterfaces(const std::string& sysfs, const InterfaceFilter& filter);
std::vector<Port> FindRdmaPorts(const std::string& sysfs, const InterfaceFilter& filter);

}  // namespace rankscope::monitor
