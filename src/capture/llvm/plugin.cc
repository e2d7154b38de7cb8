// Makes an unmodified clang or opt report its optimiser's passes.

#include <dlfcn.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Passes/PassPlugin.h>
#include <llvm/Support/ManagedStatic.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "rankscope/c.h"
#include "rankscope/llvm.h"

namespace rankscope {
namespace {

/// With a spool nothing is lost by leaving early, so a build need not wait long for a stuck
/// collector. Much less would make healthy processes warn whenever the machine is busy.
constexpr std::int32_t kSpooledExitMs = 500;

class Session {
 public:
  Session() {
    const rankscope_defaults defaults = {sizeof(defaults), "compiler", 0, 0, kSpooledExitMs};
    handle_ = rankscope_session_open_with(&defaults);
  }
  ~Session() { rankscope_session_close(handle_); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  bool recording() const { return handle_ != nullptr && rankscope_recording() != 0; }

 private:
  rankscope_session* handle_ = nullptr;
};

/// It closes at llvm_shutdown, because a linker leaves by `_exit` and so runs no exit handler.
llvm::ManagedStatic<Session> session;

/// The plugin interface's own version is the same in releases whose classes differ.
bool HostMatches() {
  using GetVersion = void (*)(unsigned*, unsigned*, unsigned*);
  std::string host = "older than 16";  // Which added LLVMGetVersion to the C interface.
  if (const auto get = reinterpret_cast<GetVersion>(dlsym(RTLD_DEFAULT, "LLVMGetVersion"))) {
    unsigned major = 0;
    get(&major, nullptr, nullptr);
    if (major == LLVM_VERSION_MAJOR) return true;
    host = std::to_string(major);
  } else if (dlsym(RTLD_DEFAULT, "LLVMContextCreate") == nullptr) {
    return true;  // Linked statically, without the C interface: there is no telling.
  }
  std::fprintf(stderr,
               "rankscope: the pass plugin needs LLVM %d, and this compiler's is %s. Passes are "
               "not timed.\n",
               LLVM_VERSION_MAJOR, host.c_str());
  return false;
}

/// A build that passes its flags twice registers the plugin twice in a row, with the same
/// callbacks. They own the note of that, since later callbacks may have the same address.
bool FirstTime(llvm::PassInstrumentationCallbacks& callbacks) {
  thread_local std::weak_ptr<const void*> latest;
  if (const auto seen = latest.lock(); seen && *seen == &callbacks) return false;
  const auto note = std::make_shared<const void*>(&callbacks);
  latest = note;
  callbacks.registerAnalysesClearedCallback([note](llvm::StringRef) {});
  return true;
}

void Register(llvm::PassBuilder& builder) {
  static const bool matches = HostMatches();
  if (!matches) return;
  llvm::PassInstrumentationCallbacks* callbacks = builder.getPassInstrumentationCallbacks();
  if (callbacks != nullptr && session->recording() && FirstTime(*callbacks)) Instrument(*callbacks);
}

}  // namespace
}  // namespace rankscope

extern "C" llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "rankscope", RANKSCOPE_VERSION_TEXT, rankscope::Register};
}
