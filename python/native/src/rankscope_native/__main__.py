"""Prints the prefix."""

from rankscope_native import prefix

print(prefix())
