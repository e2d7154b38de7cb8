"""Runs inside the job, on the standard library alone: ctypes over <rankscope/c.h>, and PyTorch.

Under `--capture torch` this folder may be loaded below another release of `rankscope`, so it
imports nothing from the rest of the package.
"""
