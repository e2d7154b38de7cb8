// gpu_host CASE: a program on the driver's double, for what needs a process of its own. It records
// as the environment says.

#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <new>
#include <string>
#include <thread>

#include "doubles/control.h"
#include "rankscope/cuda.h"
#include "rankscope/rankscope.h"

#ifdef WITH_NCCL
#include "rankscope/nccl.h"
#endif

namespace {

using namespace rankscope;

constexpr std::int64_t kHourNs = 3'600'000'000'000;

thread_local int allocations = 0;

CUstream Boot(bool abort_on_call_at_exit = true) {
  doubles::Behaviour behaviour;
  behaviour.manual_clock = true;
  behaviour.drift_ppm = 0;
  behaviour.abort_on_call_at_exit = abort_on_call_at_exit;
  doubles::Reset(behaviour);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void Kernel(const char* name, CUstream stream, std::int64_t ns = 10'000) {
  const cuda::ScopedTimer timer(name, stream);
  doubles::Launch(stream, ns);
}

void Ten(Recorder&) {
  CUstream stream = Boot();
  for (int i = 0; i < 10; ++i) Kernel("k", stream);
  doubles::Advance(kHourNs);
}

void Everything(Recorder& recorder) {
  Ten(recorder);
  const Communicator comm("dp", 7, 0, 2);
  { const cuda::CollectiveTimer timer(comm, CollectiveKind::kAllReduce, 8, nullptr); }
  { const cuda::PollingPause pause; }
  recorder.Flush();
  const std::filesystem::directory_iterator threads("/proc/self/task");
  constexpr int kOwnCalls = 4;
  std::printf("threads %td calls %ld\n", std::distance(begin(threads), end(threads)),
              doubles::Calls("*") - kOwnCalls);
}

void Exit(Recorder& recorder) {
  // Runs after CUDA's own handler, as a static destructor of the program's could.
  std::atexit([] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    Kernel("too late", nullptr);
  });
  CUstream stream = Boot();
  const Communicator comm("dp", 7, 0, 2);
  Kernel("done", stream);
  {
    const cuda::CollectiveTimer timer(comm, CollectiveKind::kAllReduce, 8, stream);
    doubles::Launch(stream, 2 * kHourNs);
  }
  doubles::Advance(kHourNs);
  recorder.Flush(std::chrono::seconds(30));
  std::thread([] { std::exit(0); }).join();
}

/// Dies with a call unfinished on its GPU, after the first line of its input.
void Killed(Recorder& recorder) {
  CUstream stream = Boot();
  const Communicator comm("dp", 7, 0, 2);
  Kernel("done", stream);
  {
    const cuda::CollectiveTimer timer(comm, CollectiveKind::kAllReduce, 8, stream);
    doubles::Launch(stream, 2 * kHourNs);
  }
  doubles::Advance(kHourNs);
  recorder.Flush(std::chrono::seconds(30));
  std::getchar();
  RANKSCOPE_SCOPE("last");
  raise(SIGKILL);
}

void CallAtExit(Recorder&) {
  std::atexit([] {
    int count = 0;
    std::printf("%d\n", cuDeviceGetCount(&count));
  });
  Boot(/*abort_on_call_at_exit=*/false);
}

void StuckDriver(Recorder&) {
  CUstream stream = Boot(/*abort_on_call_at_exit=*/false);
  doubles::Block("cuEventQuery");
  Kernel("k", stream);
  while (doubles::BlockedCalls() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Fork(Recorder&) {
  CUstream stream = Boot();
  int status = -1;
  pid_t child = 0;
  {
    const cuda::ScopedTimer timer("parent", stream);
    child = fork();
  }
  if (child == 0) {
    {
      const Recorder own(Config::FromEnv());
      { const cuda::ScopedTimer timer("child", stream); }
      const cuda::PollingPause pause;
      cuda::ReleaseDevice(0);
    }
    int count = 0;
    std::exit(cuDeviceGetCount(&count));
  }
  waitpid(child, &status, 0);
  std::printf("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}

void Allocations(Recorder& recorder) {
  CUstream stream = Boot();
  const Communicator comm("dp", 7, 0, 2);
  for (int round = 0; round < 3; ++round) {
    allocations = 0;
    for (int i = 0; i < 1000; ++i) {
      const cuda::CollectiveTimer timer(comm, CollectiveKind::kSend, 8, stream, 1, "int8");
      Kernel("k", stream, 0);
    }
    std::printf("%d\n", allocations);
    recorder.Flush(std::chrono::seconds(30));
  }
}

#ifdef WITH_NCCL
void NcclAllocations(Recorder& recorder) {
  CUstream stream = Boot();
  ncclComm_t handle = nullptr;
  ncclCommInitAll(&handle, 1, nullptr);
  nccl::Comm comm(handle, "alone", 7);
  static int in = 1;
  static int out = 0;
  for (int round = 0; round < 3; ++round) {
    allocations = 0;
    comm.AllReduce(&in, &out, 1, ncclInt32, ncclSum, stream);
    {
      const nccl::Group group;
      comm.Send(&in, 1, ncclInt32, 0, stream);
      comm.Recv(&out, 1, ncclInt32, 0, stream);
    }
    std::printf("%d\n", allocations);
    doubles::Advance(kHourNs);
    recorder.Flush(std::chrono::seconds(30));
  }
}
#endif

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (!doubles::InsideDouble()) ++allocations;
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(Recorder&)> cases = {
      {"ten", Ten},
      {"everything", Everything},
      {"exit", Exit},
      {"killed", Killed},
      {"call-at-exit", CallAtExit},
      {"fork", Fork},
      {"stuck-driver", StuckDriver},
      {"allocations", Allocations},
#ifdef WITH_NCCL
      {"nccl", NcclAllocations},
#endif
  };
  if (argc != 2 || cases.count(argv[1]) == 0) return 2;
  Recorder recorder(Config::FromEnv());
  cases.at(argv[1])(recorder);
}
