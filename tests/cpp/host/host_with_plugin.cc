// host_with_plugin PLUGIN host|plugin: both have a Recorder, and the one that is named starts
// first.

#include <dlfcn.h>

#include <string_view>

#include "cpp/host/cases.h"
#include "rankscope/rankscope.h"

int main(int, char** argv) {
  const auto record_in_plugin = [&] {
    void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    rankscope::test::Require(plugin != nullptr, "the plugin loads");
    reinterpret_cast<void (*)()>(dlsym(plugin, "Record"))();
  };
  const bool host_first = std::string_view(argv[2]) == "host";
  if (!host_first) record_in_plugin();
  {
    const rankscope::Recorder recorder(rankscope::Config::FromEnv());
    RANKSCOPE_SCOPE("in the host");
    if (host_first) record_in_plugin();
  }
  record_in_plugin();
}
