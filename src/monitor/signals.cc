#include "monitor/signals.h"

#include <sys/prctl.h>
#include <unistd.h>

namespace rankscope::monitor {

Signals::Signals() : awaited_(), original_() {
  std::signal(SIGCHLD, SIG_DFL);  // If ignored, a child's exit status would be thrown away.
  sigemptyset(&awaited_);
  // Being blocked, these arrive even where a shell has set them to be ignored, as it does with
  // SIGINT for a background job.
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGCHLD}) {
    sigaddset(&awaited_, signal);
  }
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&awaited_, SIGHUP);  // `nohup` is meant.
  pthread_sigmask(SIG_BLOCK, &awaited_, &original_);
}

std::optional<siginfo_t> Signals::Next(std::chrono::milliseconds timeout) const {
  const timespec wait{timeout.count() / 1000, timeout.count() % 1000 * 1'000'000};
  siginfo_t signal{};
  if (sigtimedwait(&awaited_, &signal, &wait) < 0) return std::nullopt;
  return signal;
}

bool MeansStop(const siginfo_t& signal) {
  const int number = signal.si_signo;
  return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

void PassOn(const siginfo_t& signal, pid_t command) {
  const int number = signal.si_signo;
  if (number == SIGCHLD || number == SIGPIPE) return;
  // A terminal's Ctrl-C goes to the whole group, and a second one often means "skip the clean-up".
  const bool from_keyboard = signal.si_code == SI_KERNEL && number != SIGHUP;
  if (!from_keyboard || getpgid(command) != getpgrp()) kill(command, number);
}

void DieBy(int signal) {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  _exit(128 + signal);  // A container's first process is immune to its own signals.
}

}  // namespace rankscope::monitor
