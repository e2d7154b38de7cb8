"""Python threads that stop in scopes, on the standard library alone. It ends with its input.

stuck.py FIFO
"""

import ctypes
import os
import sys
import threading

import rankscope


def données_λ():
    with rankscope.scope("open"):
        open(sys.argv[1]).close()  # Line: opens.


def churn():
    """Makes and frees code, frames and generators as fast as it can."""
    with rankscope.scope("churn"):
        while True:
            names = {}
            exec("def down(n):\n yield from down(n - 1) if n else [0]\nlist(down(20))", names)


def shards():
    """Keeps the GIL while it reads."""
    read = ctypes.PyDLL(None).read
    yield read(
        0,
        ctypes.create_string_buffer(1),
        1,
    )


class Loader:
    def __init__(self):
        with rankscope.scope("load"):
            list(shards())  # Line: loads.


rankscope.step(0)
for work in (données_λ, churn):
    threading.Thread(target=work, daemon=True).start()
os.read(0, 1)
Loader()  # Line: begins.
