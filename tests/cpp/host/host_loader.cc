// A host that knows nothing of the library. A thread records through a plugin, closes it and ends.

#include <dlfcn.h>

#include <thread>

#include "cpp/host/cases.h"

int main(int, char** argv) {
  std::thread([&] {
    void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    rankscope::test::Require(plugin != nullptr, "the plugin loads");
    reinterpret_cast<void (*)()>(dlsym(plugin, "Record"))();
    dlclose(plugin);
    std::puts(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == nullptr ? "unloaded" : "kept");
  }).join();
}
