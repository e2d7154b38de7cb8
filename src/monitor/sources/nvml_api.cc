#include "monitor/sources/nvml_api.h"

#include <dlfcn.h>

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

void* FindSymbol(void* library, const char* name, const char* older_name) {
  void* symbol = dlsym(library, name);
  return symbol == nullptr && older_name != nullptr ? dlsym(library, older_name) : symbol;
}

}  // namespace rankscope::monitor::nvml
