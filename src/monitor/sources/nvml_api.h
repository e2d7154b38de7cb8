#pragma once

// The part of NVML's interface that the monitor uses, so that it builds without nvml.h.

#include <cstdint>
#include <string>
#include <vector>

namespace rankscope::monitor::nvml {

using Device = struct OpaqueDevice*;
using EventSet = struct OpaqueEventSet*;

using Code = int;
inline constexpr Code kSuccess = 0;
inline constexpr Code kBadArgument = 2;
inline constexpr Code kNotSupported = 3;
inline constexpr Code kNoPermission = 4;
inline constexpr Code kNotFound = 6;
inline constexpr Code kFunctionNotFound = 13;
inline constexpr Code kGpuLost = 15;
inline constexpr Code kVersionMismatch = 25;

std::string Describe(Code code);

/// Whether the code means "no such reading here", as opposed to a fault.
inline bool IsUnsupported(Code code) {
  return code == kNotSupported || code == kNoPermission || code == kFunctionNotFound;
}

inline constexpr unsigned kTextSize = 96;
inline constexpr int kSmClock = 1;
inline constexpr int kMemoryClock = 2;
inline constexpr int kGpuSensor = 0;
inline constexpr unsigned kMigEnabled = 1;
inline constexpr std::uint64_t kXidEvent = 0x8;

struct Utilization {
  unsigned gpu, memory;
};

struct Memory {
  std::uint64_t total, free, used;
};

struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | 2U << 24;
  std::uint64_t total = 0, reserved = 0, free = 0, used = 0;
};

struct Temperature {
  unsigned version = sizeof(Temperature) | 1U << 24;
  int sensor = kGpuSensor;
  int celsius = 0;
};

enum FieldId : unsigned {
  kCorrectedEccErrors = 3,
  kUncorrectedEccErrors = 4,
  kPowerCapNs = 74,
  kThermalPolicyNs = 75,
  kMemoryTemperature = 82,
};

/// The ids of a driver's counters of time slowed by heat or by the power brake. NVIDIA has moved
/// them, and each range means something else in the other drivers. Empty if `driver_version`, such
/// as "580.82.07", cannot be read.
std::vector<FieldId> SlowdownFields(const char* driver_version);

struct FieldValue {
  enum Type : int { kDouble, kU32, kULong, kU64, kI64, kI32, kU16 };

  FieldId id;
  unsigned scope = 0;
  std::int64_t timestamp_us = 0;
  std::int64_t latency_us = 0;
  Type type = kDouble;
  Code code = kNotSupported;
  union {
    double f64;
    std::uint32_t u32;
    std::int64_t i64;
    std::int32_t i32;
    std::uint16_t u16;
  } value{};
};

struct Event {
  Device device;
  std::uint64_t type, data;
  unsigned gpu_instance, compute_instance;
};

static_assert(sizeof(MemoryV2) == 40 && sizeof(Temperature) == 12);
static_assert(sizeof(FieldValue) == 40 && sizeof(Event) == 32);

/// A function of the library. One that this driver lacks returns kFunctionNotFound.
template <typename... Arguments>
class Function {
 public:
  Function(void* library, const char* name, const char* older_name = nullptr);

  Code operator()(Arguments... arguments) const {
    return call_ != nullptr ? call_(arguments...) : kFunctionNotFound;
  }

 private:
  Code (*call_)(Arguments...);
};

void* FindSymbol(void* library, const char* name, const char* older_name);

template <typename... Arguments>
Function<Arguments...>::Function(void* library, const char* name, const char* older_name)
    : call_(reinterpret_cast<Code (*)(Arguments...)>(FindSymbol(library, name, older_name))) {}

struct Api {
  void* library;  ///< From dlopen. Never closed: the driver keeps threads of its own.

  Function<> init{library, "nvmlInit_v2"};
  Function<> shutdown{library, "nvmlShutdown"};
  Function<char*, unsigned> driver_version{library, "nvmlSystemGetDriverVersion"};
  Function<unsigned*> count{library, "nvmlDeviceGetCount_v2"};
  Function<unsigned, Device*> by_index{library, "nvmlDeviceGetHandleByIndex_v2"};
  Function<Device, char*, unsigned> uuid{library, "nvmlDeviceGetUUID"};
  Function<Device, char*, unsigned> name{library, "nvmlDeviceGetName"};
  Function<Device, Utilization*> utilization{library, "nvmlDeviceGetUtilizationRates"};
  Function<Device, Memory*> memory{library, "nvmlDeviceGetMemoryInfo"};
  Function<Device, MemoryV2*> memory_v2{library, "nvmlDeviceGetMemoryInfo_v2"};
  Function<Device, unsigned*> power_mw{library, "nvmlDeviceGetPowerUsage"};
  Function<Device, std::uint64_t*> energy_mj{library, "nvmlDeviceGetTotalEnergyConsumption"};
  Function<Device, int, unsigned*> temperature{library, "nvmlDeviceGetTemperature"};
  Function<Device, Temperature*> temperature_v{library, "nvmlDeviceGetTemperatureV"};
  Function<Device, int, unsigned*> clock_mhz{library, "nvmlDeviceGetClockInfo"};
  Function<Device, std::uint64_t*> clock_reasons{library, "nvmlDeviceGetCurrentClocksEventReasons",
                                                 "nvmlDeviceGetCurrentClocksThrottleReasons"};
  Function<Device, int, FieldValue*> fields{library, "nvmlDeviceGetFieldValues"};
  Function<Device, unsigned*, unsigned*> mig_mode{library, "nvmlDeviceGetMigMode"};
  Function<Device, unsigned*> mig_slots{library, "nvmlDeviceGetMaxMigDeviceCount"};
  Function<Device, unsigned, Device*> mig_by_index{library, "nvmlDeviceGetMigDeviceHandleByIndex"};
  Function<EventSet*> create_events{library, "nvmlEventSetCreate"};
  Function<EventSet> free_events{library, "nvmlEventSetFree"};
  Function<Device, std::uint64_t, EventSet> register_events{library, "nvmlDeviceRegisterEvents"};
  Function<EventSet, Event*, unsigned> next_event{library, "nvmlEventSetWait_v2"};
};

}  // namespace rankscope::monitor::nvml
