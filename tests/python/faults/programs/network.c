// Preloaded into PyTorch's ranks, in front of Gloo's sockets.

#define _GNU_SOURCE
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

long stall_ns;

static void Sleep(long ns) {
  const struct timespec time = {ns / 1000000000L, ns % 1000000000L};
  nanosleep(&time, NULL);
}

// Holds up the next write by `stall_ns`, as a congested network would.
ssize_t writev(int file, const struct iovec* parts, int count) {
  const long ns = __atomic_exchange_n(&stall_ns, 0, __ATOMIC_RELAXED);
  if (ns > 0) Sleep(ns);
  return syscall(SYS_writev, file, parts, count);
}

// Gloo's loop spins while another thread holds a socket's lock. With more ranks than cores it
// keeps that thread from running, and a small all-reduce takes 20 ms.
int epoll_wait(int file, struct epoll_event* events, int most, int timeout_ms) {
  Sleep(10000);
  return epoll_pwait(file, events, most, timeout_ms, NULL);
}
