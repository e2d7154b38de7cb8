#include "monitor/sources/nvml_api.h"

#include <dlfcn.h>

#include <cstdlib>
#include <utility>

namespace rankscope::monitor::nvml {

std::string Describe(Code code) {
  switch (code) {
    case 1:
      return "NVML is not initialised";
    case kNotSupported:
      return "not supported";
    case kNoPermission:
      return "no permission";
    case kNotFound:
      return "not found";
    case 9:
      return "the driver is not loaded";
    case kFunctionNotFound:
      return "not in this driver";
    case kGpuLost:
      return "the GPU is lost";
    case 16:
      return "the GPU needs a reset";
    case 18:
      return "the library and the driver differ in version";
    default:
      return "NVML error " + std::to_string(code);
  }
}

std::vector<FieldId> SlowdownFields(const char* driver_version) {
  char* rest = nullptr;
  const auto major = std::strtol(driver_version, &rest, 10);
  if (major <= 0 || *rest != '.') return {};
  const std::pair version(major, std::strtol(rest + 1, nullptr, 10));
  // Software thermal, hardware thermal, power brake. The drivers are CUDA 13.0.1's and 12.9's.
  if (version >= std::pair(580L, 82L)) return {FieldId{269}, FieldId{270}, FieldId{271}};
  if (major >= 575) return {FieldId{251}, FieldId{252}, FieldId{253}};
  return {kThermalPolicyNs};
}

void* FindSymbol(void* library, const char* name, const char* older_name) {
  void* symbol = dlsym(library, name);
  return symbol == nullptr && older_name != nullptr ? dlsym(library, older_name) : symbol;
}

}  // namespace rankscope::monitor::nvml
