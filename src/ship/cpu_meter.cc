#include <dirent.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/json.h"
#include "ship/proc_files.h"
#include "ship/vitals.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kBusiestThreads = 4;
/// Reading all threads is followed by a rest this many times as long: 0.025% of a core.
constexpr std::int64_t kRestFactor = 4000;

}  // namespace

std::int64_t CpuMeter::ReadOne(std::int32_t id) {
  const std::string text = ReadThreadFile(id, "schedstat");
  char* rest = nullptr;
  const std::int64_t run_ns = std::strtoll(text.c_str(), &rest, 10);
  const std::int64_t wait_ns = std::strtoll(rest, nullptr, 10);
  if (run_ns == 0) return 0;  // It is gone, or this kernel does not count.
  Thread& thread = threads_[id];
  const Thread before = thread;
  thread = {run_ns, wait_ns, run_ns + wait_ns - before.run_ns - before.wait_ns, round_};
  return before.round == round_ - 1 ? wait_ns - before.wait_ns : 0;
}

std::int64_t CpuMeter::ReadAll() {
  const auto close_folder = [](DIR* folder) { closedir(folder); };
  const std::unique_ptr<DIR, decltype(close_folder)> tasks(opendir("/proc/self/task"),
                                                           close_folder);
  if (!tasks) return 0;
  const auto own = static_cast<std::int32_t>(syscall(SYS_gettid));
  std::int64_t longest_ns = 0;
  while (const dirent* entry = readdir(tasks.get())) {
    const auto id = static_cast<std::int32_t>(std::strtol(entry->d_name, nullptr, 10));
    if (id > 0 && id != own) longest_ns = std::max(longest_ns, ReadOne(id));
  }
  busiest_.clear();
  for (auto thread = threads_.begin(); thread != threads_.end();) {
    if (thread->second.round == round_) {
      busiest_.push_back((thread++)->first);
    } else {
      thread = threads_.erase(thread);
    }
  }
  // The main thread stays among them, since it may be about to begin its work.
  const auto key = [&, main = getpid()](std::int32_t id) {
    return std::pair(id == main, threads_[id].wanted_ns);
  };
  std::sort(busiest_.begin(), busiest_.end(), [&](auto a, auto b) { return key(a) > key(b); });
  busiest_.resize(std::min(busiest_.size(), kBusiestThreads));
  return longest_ns;
}

Json CpuMeter::Read() {
  ++round_;
  std::int64_t longest_ns = 0;
  if (NowNs() >= read_all_at_ns_) {
    const std::int64_t before_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID).value_or(0);
    longest_ns = ReadAll();
    const std::int64_t cost_ns = ReadClockNs(CLOCK_THREAD_CPUTIME_ID).value_or(0) - before_ns;
    // The first reading is the dearest, and cannot tell which threads are busy.
    read_all_at_ns_ = round_ == 2 ? 0 : NowNs() + kRestFactor * cost_ns;
  } else {
    for (const std::int32_t id : busiest_) longest_ns = std::max(longest_ns, ReadOne(id));
  }
  wait_ns_ += longest_ns;

  Json totals = Json::object();
  if (!threads_.empty()) totals["cpu_wait_ns"] = wait_ns_;
  if (rusage usage{}; getrusage(RUSAGE_SELF, &usage) == 0) {
    totals["cpu_ns"] = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * kSecondNs +
                       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
    totals["major_faults"] = usage.ru_majflt;
  }
  return totals;
}

}  // namespace rankscope::internal
