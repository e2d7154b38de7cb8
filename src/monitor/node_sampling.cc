#include "monitor/node_sampling.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/format.h"
#include "base/notices.h"
#include "monitor/outputs/folder_output.h"
#include "monitor/outputs/printer.h"
#include "monitor/sources/amdgpu_source.h"
#include "monitor/sources/nic_source.h"
#include "monitor/sources/nvidia_source.h"
#include "record/publish.h"

namespace rankscope::monitor {
namespace {

using internal::Format;

using namespace std::chrono_literals;

// GPU sensors change no faster than this, and each query takes a lock in the driver.
constexpr Clock::duration kShortestGpuInterval = 100ms;

class Publisher : public Output {
 public:
  void Write(const Sample& sample) override {
    for (const GpuRow& row : sample.gpus) internal::Publish(row);
    for (const NicRow& row : sample.nics) internal::Publish(row);
  }
};

std::vector<std::unique_ptr<Output>> Outputs(const Options& options, const Recorder& recorder,
                                             std::unique_ptr<Output> extra) {
  std::vector<std::unique_ptr<Output>> outputs;
  if (extra) outputs.push_back(std::move(extra));
  if (recorder.active()) outputs.push_back(std::make_unique<Publisher>());
  if (!options.out.empty()) {
    try {
      outputs.push_back(std::make_unique<FolderOutput>(options.out, HostName(), recorder.source()));
    } catch (const std::runtime_error& error) {
      if (options.command.empty()) throw;
      internal::Warn(Format("{}; the command runs without --out", error.what()));
    }
  } else if (outputs.empty()) {
    const int fd = options.command.empty() ? STDOUT_FILENO : STDERR_FILENO;
    outputs.push_back(std::make_unique<Printer>(fd));
  }
  return outputs;
}

std::vector<Port> InterfacesOrComplaint(const std::string& sysfs, const InterfaceFilter& filter) {
  std::vector<Port> ports = FindInterfaces(sysfs, filter);
  if (!ports.empty() || !FindRdmaPorts(sysfs, filter).empty()) return ports;
  if (!filter.matches) throw std::runtime_error("none is up in " + sysfs + "/class/net");
  throw std::runtime_error(
      Format("--interfaces \"{}\" matches no interface in {}/class/net", filter.pattern, sysfs));
}

}  // namespace

std::string HostName() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

NodeSampling::NodeSampling(const Options& options, const Config& config,
                           std::unique_ptr<Output> extra)
    : recorder_(config), sampler_(Outputs(options, recorder_, std::move(extra))) {
  const auto nics = [&](auto find) {
    return std::make_unique<NicSource>(
        [find, sysfs = options.sysfs, filter = options.interfaces] { return find(sysfs, filter); });
  };
  const Clock::duration gpu_interval = std::max(options.interval, kShortestGpuInterval);
  sampler_.Start("interfaces", nics(InterfacesOrComplaint), options.interval);
  sampler_.Start("rdma", nics(FindRdmaPorts), options.interval);
  sampler_.Start("nvidia", std::make_unique<NvidiaSource>(), gpu_interval);
  sampler_.Start("amdgpu", std::make_unique<AmdgpuSource>(options.sysfs), gpu_interval);
  sampler_.AwaitFirstReadings(1s);
}

bool NodeSampling::Stop() {
  const bool clean = sampler_.Stop();
  recorder_.Stop();
  return clean;
}

}  // namespace rankscope::monitor
