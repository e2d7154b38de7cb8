"""The lock that keeps a second writer out of a folder. The kernel frees it when its holder dies."""

from __future__ import annotations

import fcntl
import os
import time
from pathlib import Path

LOCK_FILE = ".lock"
_PATIENCE_S = 0.5  # A reader holds the lock for an instant to see whether a writer does.


def acquire(folder: Path) -> int | None:
    """Returns the descriptor that holds the lock, or None if another writer has it."""
    descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() > deadline:
                os.close(descriptor)
                return None
            time.sleep(0.01)
        except OSError as error:
            os.close(descriptor)
            raise OSError(error.errno, f"its file system has no locks ({error.strerror})") from None


def still_guards(descriptor: int, folder: Path) -> bool:
    """False once the lock file is gone from the folder, where another writer may then make one."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(folder / LOCK_FILE))
    except FileNotFoundError:
        return False


def release(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may still share the descriptor.
    finally:
        os.close(descriptor)


def is_held(folder: Path) -> bool:
    try:
        with open(folder / LOCK_FILE, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
