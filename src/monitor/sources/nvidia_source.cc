#include "monitor/sources/nvidia_source.h"

#include <dlfcn.h>

#include <utility>

namespace rankscope::monitor {
namespace {

constexpr int kMostEventsATick = 256;

}  // namespace

void NvidiaSource::Read(Sample& sample) {
  if (devices_.empty() && nvml_retry_.Due(internal::NowNs())) {
    nvml_problem_ = OpenNvml();
    if (devices_.empty()) CloseNvml();
  }
  if (devices_.empty()) {
    ReadSmi(sample);
  } else {
    ReadNvml(sample);
  }
}

std::string NvidiaSource::OpenNvml() {
  if (!api_) {
    void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) return dlerror();
    api_ = nvml::Api{library};
  }
  nvml::Code code = api_->init();
  initialised_ = code == nvml::kSuccess;
  unsigned count = 0;
  if (initialised_) code = api_->count(&count);
  if (code != nvml::kSuccess) return "NVML: " + nvml::Describe(code);
  if (count == 0) return "NVML shows no GPU";
  if (api_->create_events(&events_) != nvml::kSuccess) events_ = nullptr;
  for (unsigned index = 0; index < count; ++index) devices_.emplace_back(*api_, events_, index);
  return {};
}

void NvidiaSource::CloseNvml() {
  devices_.clear();
  if (events_ != nullptr) api_->free_events(std::exchange(events_, nullptr));
  if (std::exchange(initialised_, false)) api_->shutdown();
  nvml_retry_.Failed(internal::NowNs());
}

void NvidiaSource::ReadNvml(Sample& sample) {
  for (int n = 0; events_ != nullptr && n < kMostEventsATick; ++n) {
    nvml::Event event{};
    if (api_->next_event(events_, &event, /*timeout_ms=*/0) != nvml::kSuccess) break;
    for (NvmlDevice& device : devices_) device.Take(event);
  }
  for (NvmlDevice& device : devices_) device.Read(sample);
  if (sample.gpus.empty()) {
    // After a reload of the driver, NVML works only if initialised again.
    nvml_problem_ = "NVML: " + devices_.front().fault();
    CloseNvml();
  } else {
    nvml_retry_.Succeeded();
  }
}

void NvidiaSource::ReadSmi(Sample& sample) {
  if (smi_retry_.Due(internal::NowNs())) {
    smi_problem_ = smi_.Read(sample);
    if (smi_problem_.empty()) {
      smi_retry_.Succeeded();
    } else {
      smi_retry_.Failed(internal::NowNs());
    }
  }
  if (smi_problem_.empty()) {
    sample.AddNote("nvidia", Note::Kind::kProblem, nvml_problem_ + "; using nvidia-smi");
  } else {
    const bool absent = !api_ && smi_problem_ == NvidiaSmi::kNotInstalled;
    sample.AddNote("nvidia", absent ? Note::Kind::kAbsent : Note::Kind::kProblem,
                   nvml_problem_ + "; nvidia-smi: " + smi_problem_);
  }
}

}  // namespace rankscope::monitor
