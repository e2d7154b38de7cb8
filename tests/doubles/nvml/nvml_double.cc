// Stands in for libnvidia-ml.so.1. It shares no declaration with the monitor, so that a mistake
// in one shows against the other. With OLD_DRIVER it has only the older functions.
//
// Every call reads its answer afresh from a file under $NVML_DOUBLE, so a test can change it:
//
//   init, count, version the library's
//   0/, 1/, ...          a card: handle, uuid, name, util, memory_util, used, total, power_mw,
//                        energy_mj, temperature, clock1, clock2, reasons, field<ID>, xid, mig
//   0/mig0/, ...         an instance: uuid, used, total
//
// A file holds a value, or "!CODE" to fail with that code, or "block" to hang for as long as it
// says so. A missing one is "not supported". A card's file `all` overrides its others.

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <string>

namespace {

using Device = const std::string*;  // Its folder, with a trailing slash.

enum Code {
  kSuccess = 0,
  kUninitialised = 1,
  kBadArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kTooSmall = 7,
  kTimeout = 10,
  kVersionMismatch = 25,
};

struct Field {
  std::uint32_t id, scope;
  std::int64_t timestamp, latency;
  std::int32_t type, code;
  std::uint64_t value;
};

struct Event {
  Device device;
  std::uint64_t type, data;
  std::uint32_t gpu_instance, compute_instance;
};

int users = 0;

std::string Root() {
  const char* root = std::getenv("NVML_DOUBLE");
  return std::string(root != nullptr ? root : ".") + "/";
}

Device Handle(const std::string& folder) {
  static auto* folders = new std::set<std::string>;
  return &*folders->insert(folder).first;
}

int ReadFile(const std::string& path, std::string& text) {
  while (true) {
    std::ifstream file(path);
    if (!std::getline(file, text)) return kNotSupported;
    if (text != "block") return text[0] == '!' ? std::stoi(text.substr(1)) : kSuccess;
    usleep(10'000);
  }
}

int Read(const std::string& folder, const std::string& name, std::string& text) {
  if (users == 0) return kUninitialised;
  const int code = ReadFile(folder + "all", text);
  return code != kNotSupported ? code : ReadFile(folder + name, text);
}

// A failure leaves a 0 behind, as a trap for a caller that does not look at the code.
template <typename Number>
int Get(Device device, const std::string& name, Number* value) {
  std::string text;
  const int code = Read(*device, name, text);
  *value = code == kSuccess ? static_cast<Number>(std::stoull(text, nullptr, 0)) : 0;
  return code;
}

int GetText(Device device, const std::string& name, char* out, unsigned size) {
  std::string text;
  if (const int code = Read(*device, name, text); code != kSuccess) return code;
  if (text.size() >= size) return kTooSmall;
  std::memcpy(out, text.c_str(), text.size() + 1);
  return kSuccess;
}

int GetMemory(Device device, std::uint64_t* total, std::uint64_t* free, std::uint64_t* used) {
  if (const int code = Get(device, "total", total); code != kSuccess) return code;
  const int code = Get(device, "used", used);
  *free = *total - *used;
  return code;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  std::string text;
  const int code = ReadFile(Root() + "init", text);
  if (code != kSuccess && code != kNotSupported) return code;
  ++users;
  return kSuccess;
}

int nvmlShutdown() {
  if (users == 0) std::abort();
  --users;
  return kSuccess;
}

int nvmlSystemGetDriverVersion(char* out, unsigned size) {
  return GetText(Handle(Root()), "version", out, size);
}

int nvmlDeviceGetCount_v2(unsigned* count) { return Get(Handle(Root()), "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  *device = Handle(Root() + std::to_string(index) + "/");
  unsigned unused = 0;
  const int code = Get(*device, "handle", &unused);
  return code == kNotSupported ? kSuccess : code;
}

int nvmlDeviceGetUUID(Device d, char* out, unsigned size) { return GetText(d, "uuid", out, size); }
int nvmlDeviceGetName(Device d, char* out, unsigned size) { return GetText(d, "name", out, size); }
int nvmlDeviceGetPowerUsage(Device d, unsigned* mw) { return Get(d, "power_mw", mw); }

int nvmlDeviceGetUtilizationRates(Device device, unsigned* rates) {
  Get(device, "memory_util", &rates[1]);
  return Get(device, "util", &rates[0]);
}

int nvmlDeviceGetClockInfo(Device device, int type, unsigned* mhz) {
  return Get(device, "clock" + std::to_string(type), mhz);
}

#ifdef OLD_DRIVER

int nvmlDeviceGetMemoryInfo(Device device, std::uint64_t* memory) {
  return GetMemory(device, &memory[0], &memory[1], &memory[2]);
}

int nvmlDeviceGetTemperature(Device device, int sensor, unsigned* celsius) {
  return sensor == 0 ? Get(device, "temperature", celsius) : kBadArgument;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, std::uint64_t* mask) {
  return Get(device, "reasons", mask);
}

#else

int nvmlDeviceGetMemoryInfo_v2(Device device, std::uint64_t* memory) {
  std::uint32_t version = 0;
  std::memcpy(&version, memory, sizeof version);
  if (version != 0x02000028) return kVersionMismatch;
  return GetMemory(device, &memory[1], &memory[3], &memory[4]);
}

int nvmlDeviceGetTemperatureV(Device device, int* temperature) {
  if (temperature[0] != 0x0100000C) return kVersionMismatch;
  return temperature[1] == 0 ? Get(device, "temperature", &temperature[2]) : kBadArgument;
}

int nvmlDeviceGetCurrentClocksEventReasons(Device device, std::uint64_t* mask) {
  return Get(device, "reasons", mask);
}

int nvmlDeviceGetTotalEnergyConsumption(Device device, std::uint64_t* mj) {
  return Get(device, "energy_mj", mj);
}

int nvmlDeviceGetFieldValues(Device device, int count, Field* fields) {
  for (Field* field = fields; field != fields + count; ++field) {
    field->code = Get(device, "field" + std::to_string(field->id), &field->value);
    const bool narrow = field->id == 82;  // The memory's temperature.
    field->type = narrow ? 1 : 3;
    if (narrow) field->value |= 0xDEADBEEF00000000;
  }
  return kSuccess;
}

int nvmlDeviceGetMigMode(Device device, unsigned* current, unsigned* pending) {
  Get(device, "mig", pending);
  return Get(device, "mig", current);
}

int nvmlDeviceGetMaxMigDeviceCount(Device /*device*/, unsigned* count) {
  *count = 7;
  return kSuccess;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device* instance) {
  *instance = Handle(*device + "mig" + std::to_string(index) + "/");
  return access((*instance)->c_str(), F_OK) == 0 ? kSuccess : kNotFound;
}

int nvmlEventSetCreate(std::set<Device>** set) {
  *set = new std::set<Device>;
  return kSuccess;
}

int nvmlEventSetFree(std::set<Device>* set) {
  delete set;
  return kSuccess;
}

int nvmlDeviceRegisterEvents(Device device, std::uint64_t types, std::set<Device>* set) {
  if (types != 8) return kBadArgument;
  set->insert(device);
  return kSuccess;
}

// An event is delivered once: its file is removed.
int nvmlEventSetWait_v2(std::set<Device>* set, Event* event, unsigned timeout_ms) {
  for (Device device : *set) {
    std::string text;
    if (ReadFile(*device + "xid", text) != kSuccess) continue;
    unlink((*device + "xid").c_str());
    *event = {device, 8, std::stoull(text), ~0U, ~0U};
    return kSuccess;
  }
  usleep(timeout_ms * 1000);
  return kTimeout;
}

#endif

}  // extern "C"
