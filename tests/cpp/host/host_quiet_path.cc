// Records with every system call trapped and every allocation counted, and prints both counts.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <thread>

#include "rankscope/rankscope.h"

extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
}

namespace {

thread_local bool watched = false;
std::atomic<int> allocations{0};
std::atomic<int> system_calls{0};

void* Counted(void* memory) {
  if (watched) ++allocations;
  return memory;
}

/// For this thread alone. It can still return from the handler, and end.
bool TrapSystemCalls() {
  std::signal(SIGSYS, [](int) { ++system_calls; });
  std::array<sock_filter, 5> program = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{program.size(), program.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

void Record(const rankscope::Communicator& comm, int step) {
  rankscope::Operation operation("operation", rankscope::OpId(step));
  operation.SetAttribute("tensor", "wte");
  rankscope::Context context;
  context.op = operation.id();
  context.step = step;
  context.origin = "route";
  const rankscope::ContextScope tags(context);
  RANKSCOPE_SCOPE("literal");
  const rankscope::ScopedTimer timer("looked up each time");
  const rankscope::CollectiveTimer call(comm, rankscope::CollectiveKind::kSend, 8, 0);
  rankscope::Call posted(comm, rankscope::CollectiveKind::kRecv, 8, 0, /*tag=*/step);
  posted.Block();
  rankscope::Counter("counter").Add();
  rankscope::Gauge("gauge").Set(step);
  const auto wait = rankscope::WaitCounter("wait").Measure();
}

}  // namespace

extern "C" {
void* malloc(std::size_t size) noexcept { return Counted(__libc_malloc(size)); }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return Counted(__libc_calloc(count, size));
}
void* realloc(void* memory, std::size_t size) noexcept {
  return Counted(__libc_realloc(memory, size));
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return Counted(__libc_memalign(alignment, size));
}
}

int main() {
  const rankscope::Recorder recorder(rankscope::Config::FromEnv());
  const rankscope::Communicator comm("comm", 1, 0, 1);
  std::array<int, 4> counts{};
  std::atomic<int> outcome{0};
  std::thread([&] {
    Record(comm, 0);
    if (!TrapSystemCalls()) {
      outcome = -1;
      return;
    }
    watched = true;
    // Many laps of the ring, full and not.
    for (int step = 1; step < 100'000; ++step) Record(comm, step);
    counts[0] = allocations;
    counts[1] = system_calls;
    // Both detectors must be able to fire.
    rankscope::Name("a name that is new");
    syscall(SYS_getppid);
    counts[2] = allocations;
    counts[3] = system_calls;
    outcome = 1;
    syscall(SYS_exit, 0);
  }).detach();
  while (outcome == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (outcome < 0) return 77;
  std::printf("%d %d %d %d\n", counts[0], counts[1], counts[2], counts[3]);
}
