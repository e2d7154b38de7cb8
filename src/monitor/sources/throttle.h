#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rankscope::monitor {

/// The `throttle` column for NVIDIA's mask of clock event reasons, in nvidia-smi's words.
inline std::string ThrottleNames(std::uint64_t mask) {
  constexpr std::string_view kFromBit1[] = {"applications_clocks_setting",
                                            "sw_power_cap",
                                            "hw_slowdown",
                                            "sync_boost",
                                            "sw_thermal_slowdown",
                                            "hw_thermal_slowdown",
                                            "hw_power_brake_slowdown",
                                            "display_clock_setting",
                                            "board_limit",
                                            "reliability"};
  std::string names;
  mask >>= 1;  // Bit 0 is "idle", which is not throttling.
  for (const std::string_view name : kFromBit1) {
    if ((mask & 1) != 0) names.append("|").append(name);
    mask >>= 1;
  }
  if (mask != 0) names += "|other";
  return names.empty() ? "none" : names.substr(1);
}

}  // namespace rankscope::monitor
