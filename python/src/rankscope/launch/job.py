"""Runs the user's command as if it had been run directly."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

FORWARDED_SIGNALS = frozenset(
    (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
)

_AWAITED = FORWARDED_SIGNALS | {signal.SIGCHLD}
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_SI_KERNEL = 0x80


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Queues signals for `wait_for_job`. Those still queued at the end are discarded."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # A parent that ignores SIGCHLD would have the kernel throw the job's exit status away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        while signal.sigtimedwait(_AWAITED, 0):
            pass
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def start_job(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """The job keeps our process group, terminal, limits and every descriptor that we inherited."""
    return subprocess.Popen(
        command,
        env=environment,
        close_fds=False,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED),
    )


def wait_for_job(
    job: subprocess.Popen[bytes], look_around: Callable[[], None], on_signal: Callable[[int], None]
) -> int:
    """Passes signals on until the job ends, and returns its status as a shell would give it.

    Call inside `signals_held`. `look_around` is called whenever a child ends, and each second.
    """
    with _woken_each_second():
        while (returncode := job.poll()) is None:
            look_around()
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo == signal.SIGCHLD:
                continue
            on_signal(received.si_signo)
            # The terminal sends Ctrl-C to the whole process group, so the job has it already.
            typed = received.si_signo in _FROM_KEYBOARD and received.si_code == _SI_KERNEL
            if not typed or os.getpgid(job.pid) != os.getpgrp():
                with contextlib.suppress(PermissionError):  # The job may be setuid, as sudo is.
                    job.send_signal(received.si_signo)
    for number in signal.sigpending() & FORWARDED_SIGNALS:  # It ended the job before we woke.
        on_signal(number)
    return returncode if returncode >= 0 else 128 - returncode


@contextlib.contextmanager
def _woken_each_second() -> Iterator[None]:
    """Sends this thread SIGCHLD, so that its wait needs no timeout.

    If the process is stopped until after a timeout has passed, CPython's `sigtimedwait` returns
    uninitialised memory, which cannot be told from a signal.
    """
    waiter, done = threading.get_ident(), threading.Event()

    def wake() -> None:
        while not done.wait(1):
            signal.pthread_kill(waiter, signal.SIGCHLD)

    waker = threading.Thread(target=wake, daemon=True)
    with contextlib.suppress(RuntimeError):  # With no thread to spare, children still wake us.
        waker.start()
    try:
        yield
    finally:
        done.set()
        if waker.is_alive():
            waker.join()


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    return f"was ended by signal {-returncode} ({signal.strsignal(-returncode)})"
