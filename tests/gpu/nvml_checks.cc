// Whether a row's `device` finds its GPU in NVML, and what NVML says of it.

#include <dlfcn.h>

#include "gpu/rig.h"
#include "rankscope/cuda.h"

namespace conformance {
namespace {

constexpr int kFunctionNotFound = 13;

template <typename... Arguments>
int Nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) Skip("libnvidia-ml.so.1 cannot be loaded");
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : kFunctionNotFound;
}

/// The `device` of a real row.
std::string TimedDevice(const Gpu& gpu) {
  Recording recording;
  {
    const rankscope::cuda::ScopedTimer timer("k", gpu.stream);
    gpu.Spin(kMs);
  }
  gpu.Sync();
  const std::vector<double> durations = Durations(recording, "k");
  Expect(durations.size() == 1 && durations[0] > 900 * kUs, "a kernel of 1 ms is timed");
  return recording.Rows("spans").at(0).Text("device").value();
}

struct Match {
  void* handle = nullptr;
  void* card = nullptr;
};

/// Looks through the cards and their instances, as the monitor does.
Match FindInNvml(const std::string& uuid) {
  if (const int code = Nvml("nvmlInit_v2")) Skip("nvmlInit returned " + std::to_string(code));
  const auto matches = [&](void* handle) {
    char text[96] = {};
    return Nvml("nvmlDeviceGetUUID", handle, +text, 96U) == 0 && uuid == text;
  };
  unsigned cards = 0;
  MUST(Nvml("nvmlDeviceGetCount_v2", &cards));
  for (unsigned index = 0; index < cards; ++index) {
    void* card = nullptr;
    if (Nvml("nvmlDeviceGetHandleByIndex_v2", index, &card) != 0) continue;
    Match match{matches(card) ? card : nullptr, card};
    for (unsigned slot = 0; slot < 8 && match.handle == nullptr; ++slot) {
      void* instance = nullptr;
      const int code = Nvml("nvmlDeviceGetMigDeviceHandleByIndex", card, slot, &instance);
      if (code == 0 && matches(instance)) match.handle = instance;
    }
    if (match.handle == nullptr) continue;
    Expect(true, uuid + " is at NVML's index " + std::to_string(index));
    return match;
  }
  Fail("NVML has no " + uuid);
}

void Fields(void* device) {
  const auto see = [&](const char* name, const auto& value, auto... arguments) {
    int code = 0;
    std::vector<double> times(5);
    for (double& time : times) {
      const std::int64_t start_ns = NowNs();
      code = Nvml(name, device, arguments...);
      time = static_cast<double>(NowNs() - start_ns);
    }
    Observe("%s: code %d, value %s, %.0f us", name, code,
            code == 0 ? std::to_string(value).c_str() : "none", Median(times) / kUs);
    return code == 0;
  };
  unsigned small[2] = {};
  unsigned long long large = 0;
  struct {
    unsigned long long total, free, used;
  } memory{};
  struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
  } memory_v2{0x02000028, 0, 0, 0, 0};
  struct {
    unsigned version;
    int sensor, celsius;
  } temperature{0x0100000C, 0, 0};

  see("nvmlDeviceGetUtilizationRates", small[0], +small);
  see("nvmlDeviceGetPowerUsage", small[0], +small);
  see("nvmlDeviceGetEnforcedPowerLimit", small[0], +small);
  see("nvmlDeviceGetTotalEnergyConsumption", large, &large);
  see("nvmlDeviceGetTemperatureV", temperature.celsius, &temperature);
  see("nvmlDeviceGetTemperature", small[0], 0, +small);
  see("nvmlDeviceGetClockInfo", small[0], 1, +small);
  see("nvmlDeviceGetCurrentClocksEventReasons", large, &large);
  see("nvmlDeviceGetMemoryInfo", memory.used, &memory);
  if (see("nvmlDeviceGetMemoryInfo_v2", memory_v2.used, &memory_v2)) {
    // Zero if `used` includes `reserved`, and `reserved` if it does not.
    Observe("v2: total - free - used = %lld, reserved = %llu",
            static_cast<long long>(memory_v2.total - memory_v2.free - memory_v2.used),
            memory_v2.reserved);
  }
}

void Join() {
  Nvml("nvmlInit_v2");
  for (int ordinal = 0; ordinal < ThisHost().gpus; ++ordinal) {
    const Match match = FindInNvml(TimedDevice(Gpu(ordinal)));
    if (ordinal == 0) Fields(match.handle);
  }
}

void Mig() {
  const std::string uuid = TimedDevice(Gpu());
  // A wrong prefix on an instance would be caught by the `nvml` check.
  if (uuid.rfind("MIG-", 0) != 0) Skip("GPU 0 is not a MIG instance");
  const Match match = FindInNvml(uuid);
  Observe("of the instance:");
  Fields(match.handle);
  Observe("of its card:");
  Fields(match.card);
}

void Mps() {
  constexpr auto kMpsEnabled = static_cast<CUdevice_attribute>(133);
  const Gpu gpu;
  int enabled = 0;
  if (CU(cuDeviceGetAttribute)(&enabled, kMpsEnabled, gpu.device) != CUDA_SUCCESS || enabled == 0) {
    Skip("this process is not an MPS client");
  }
  FindInNvml(TimedDevice(gpu));
}

}  // namespace

std::vector<Check> NvmlChecks() {
  return {
      {"nvml", "Does `device` find its GPU in NVML, and which fields work?", 1, Join},
      {"mig", "And on a MIG instance?", 1, Mig},
      {"mps", "And under MPS?", 1, Mps},
  };
}

}  // namespace conformance
