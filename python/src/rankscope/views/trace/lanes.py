"""Spreads a track's slices over lanes, since viewers drop a slice that partly overlaps another."""

from __future__ import annotations


class Lanes:
    def __init__(self) -> None:
        self._open_ends: list[list[int]] = []  # For each lane, from the outermost slice inwards.

    def place(self, start_ns: int, end_ns: int) -> int:
        """The first lane in which the slice nests or stands alone.

        Slices must come in order of start, and of those that start together the longest first.
        """
        for lane, ends in enumerate(self._open_ends):
            while ends and ends[-1] <= start_ns:
                ends.pop()
            if not ends or end_ns <= ends[-1]:
                ends.append(end_ns)
                return lane
        self._open_ends.append([end_ns])
        return len(self._open_ends) - 1
