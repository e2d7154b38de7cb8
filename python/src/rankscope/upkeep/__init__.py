"""Looks after a run while it is collected: keeps its digests current, and compacts its files.

`process` starts and stops a process for that, `child` runs in it, and `work` is what it does.
"""
