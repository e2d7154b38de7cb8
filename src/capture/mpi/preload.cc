// librankscope_mpi.so. It is preloaded into every process of a job, shells included, so it needs
// only libc and does nothing until MPI is called. Then it loads the hooks that were built for that
// MPI. It knows no MPI type: arguments pass as whole words, which any MPI's handles fit.

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "capture/mpi/functions.h"
#include "rankscope/c.h"

namespace rankscope::mpi {
namespace {

using Path = std::array<char, PATH_MAX>;

struct Unseen {
  const char* subject;
  const char* reason;
};
constexpr Unseen kOneSided = {"unseen MPI one-sided calls",
                              "the program made a window; calls on windows are not timed"};
constexpr Unseen kFiles = {"unseen MPI file calls",
                           "the program opened a file through MPI; calls on it are not timed"};
constexpr Unseen kFortran = {
    "unseen MPI Fortran calls",
    "this MPI's Fortran bindings can bypass the C functions that are timed"};

std::atomic<void*> local_mpi{nullptr};
pthread_once_t load_once = PTHREAD_ONCE_INIT;
void* hooks = nullptr;

bool Configured() {
  const char* endpoint = std::getenv("RANKSCOPE_ENDPOINT");
  return endpoint != nullptr && *endpoint != '\0';
}

link_map* ObjectOf(const void* address) {
  Dl_info info;
  void* object = nullptr;
  dladdr1(address, &info, &object, RTLD_DL_LINKMAP);
  return static_cast<link_map*>(object);
}

/// Copies the name of a loaded object, since it cannot be opened while they are being listed.
bool NameOfObject(int index, Path& name) {
  struct Query {
    int index;
    Path& name;
  } query{index, name};
  const auto visit = [](dl_phdr_info* object, std::size_t, void* data) {
    auto& wanted = *static_cast<Query*>(data);
    if (wanted.index-- > 0) return 0;
    std::snprintf(wanted.name.data(), wanted.name.size(), "%s", object->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &query) != 0;
}

/// Python opens its MPI with RTLD_LOCAL, where RTLD_NEXT does not look.
void* Next(const char* name) {
  if (void* found = dlsym(RTLD_NEXT, name)) return found;
  if (void* library = local_mpi.load(); library != nullptr) {
    if (void* found = dlsym(library, name)) return found;
  }
  Path path;
  for (int index = 1; NameOfObject(index, path); ++index) {
    void* library = dlopen(path.data(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* found = dlsym(library, name);
    if (found != nullptr && ObjectOf(found) != ObjectOf(&hooks)) {
      local_mpi.store(library);
      return found;
    }
    dlclose(library);
  }
  return nullptr;
}

/// An MPI's soname stands for its binary interface. Null if it has none.
const char* Soname(const link_map& object) {
  ElfW(Addr) strings = 0;
  const ElfW(Dyn)* soname = nullptr;
  for (const ElfW(Dyn)* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
    if (entry->d_tag == DT_SONAME) soname = entry;
  }
  if (strings < object.l_addr) strings += object.l_addr;  // Not every loader relocates it.
  return soname == nullptr ? nullptr : reinterpret_cast<const char*>(strings + soname->d_un.d_val);
}

void* OpenSibling(const char* name, const char* suffix = "") {
  Path own, path;
  if (realpath(ObjectOf(&hooks)->l_name, own.data()) == nullptr) return nullptr;
  const auto folder = static_cast<int>(std::strrchr(own.data(), '/') - own.data());
  std::snprintf(path.data(), path.size(), "%.*s/%s%s", folder, own.data(), name, suffix);
  return dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
}

/// Also makes the process a source, so that `status` has somewhere to say it.
bool Note(const Unseen& unseen) {
  void* library = OpenSibling(RANKSCOPE_LIBRARY_SONAME);
  if (library == nullptr) return false;
#define RANKSCOPE_CALL(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
  RANKSCOPE_CALL(rankscope_note)(unseen.subject, unseen.reason);
  if (RANKSCOPE_CALL(rankscope_recording)() == 0) RANKSCOPE_CALL(rankscope_session_open)();
  return true;
}

void LoadHooks() {
  // A stub that stands in for MPI in a serial build has no profiling interface.
  const void* init = Configured() ? Next("PMPI_Init") : nullptr;
  const link_map* mpi = init == nullptr ? nullptr : ObjectOf(init);
  if (mpi == nullptr) return;
  const char* soname = Soname(*mpi);
  if (soname == nullptr) soname = "an MPI without a soname";
  if (void* library = OpenSibling("librankscope_mpi_for_", soname)) {
    const auto attach = reinterpret_cast<Attach>(dlsym(library, "rankscope_mpi_attach"));
    if (attach != nullptr && attach(Next)) hooks = library;
    return;
  }
  const char* cause = dlerror();
  std::array<char, 1024> reason;
  std::snprintf(reason.data(), reason.size(),
                "no call is recorded, since the hooks for %s cannot be loaded (%s). Build "
                "rankscope with this MPI's mpicxx on the PATH",
                soname, cause == nullptr ? "their folder is gone" : cause);
  if (!Note({"unseen MPI calls", reason.data()})) {
    std::fprintf(stderr, "rankscope: MPI: %s\n", reason.data());
  }
}

/// For a process that has no MPI, and found our symbol by looking for one.
int Missing() { return 1; }

void* Resolve(const char* name, const char* hook_name, const Unseen* unseen) {
  void* next = Next(name);
  if (next == nullptr) return reinterpret_cast<void*>(Missing);
  if (unseen == nullptr) {
    pthread_once(&load_once, LoadHooks);
    return hooks == nullptr ? next : dlsym(hooks, hook_name);
  }
  // MPICH's bindings before Fortran 2008 call the C functions.
  const bool bypasses = unseen != &kFortran || std::strstr(name, "f08") != nullptr ||
                        Next("ompi_mpi_comm_world") != nullptr;
  if (bypasses && Configured() && Next("PMPI_Init") != nullptr) Note(*unseen);
  return next;
}

template <typename... Words>
[[gnu::always_inline]] inline int PassOn(std::atomic<void*>& target, const char* name,
                                         const char* hook_name, const Unseen* unseen,
                                         Words... words) {
  void* function = target.load(std::memory_order_acquire);
  if (__builtin_expect(function == nullptr, false)) {
    target.store(function = Resolve(name, hook_name, unseen), std::memory_order_release);
  }
  return reinterpret_cast<int (*)(Words...)>(function)(words...);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and a type.
#define RANKSCOPE_LIST_0(T)
#define RANKSCOPE_LIST_1(T) T a
#define RANKSCOPE_LIST_2(T) RANKSCOPE_LIST_1(T), T b
#define RANKSCOPE_LIST_3(T) RANKSCOPE_LIST_2(T), T c
#define RANKSCOPE_LIST_4(T) RANKSCOPE_LIST_3(T), T d
#define RANKSCOPE_LIST_5(T) RANKSCOPE_LIST_4(T), T e
#define RANKSCOPE_LIST_6(T) RANKSCOPE_LIST_5(T), T f
#define RANKSCOPE_LIST_7(T) RANKSCOPE_LIST_6(T), T g
#define RANKSCOPE_LIST_8(T) RANKSCOPE_LIST_7(T), T h
#define RANKSCOPE_LIST_9(T) RANKSCOPE_LIST_8(T), T i
#define RANKSCOPE_LIST_10(T) RANKSCOPE_LIST_9(T), T j
#define RANKSCOPE_LIST_12(T) RANKSCOPE_LIST_10(T), T k, T l

#define RANKSCOPE_ENTRY(name, count, unseen)                                  \
  extern "C" RANKSCOPE_API int name(RANKSCOPE_LIST_##count(std::uintptr_t)) { \
    static std::atomic<void*> target{nullptr};                                \
    return [](auto... words) {                                                \
      return PassOn(target, #name, "rankscope_" #name, unseen, words...);     \
    }(RANKSCOPE_LIST_##count());                                              \
  }
#define RANKSCOPE_HOOKED(name, count) RANKSCOPE_ENTRY(MPI_##name, count, nullptr)
#define RANKSCOPE_NOTED(name, count, unseen) RANKSCOPE_ENTRY(name, count, &unseen)
RANKSCOPE_MPI_HOOKS(RANKSCOPE_HOOKED)
RANKSCOPE_MPI_UNSEEN(RANKSCOPE_NOTED)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace rankscope::mpi
