#include "base/thread.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

namespace rankscope::internal {

SignalsBlocked::SignalsBlocked() noexcept {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void KeepThisCodeLoaded() noexcept {
  static std::atomic<bool> kept{false};
  if (kept.load(std::memory_order_relaxed) || kept.exchange(true)) return;
  Dl_info info{};
  if (dladdr(&kept, &info) == 0) return;
  if (dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

std::thread StartThread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace rankscope::internal
