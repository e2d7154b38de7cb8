"""When to commit: soon, since exiting processes wait for it, but not so often as to starve."""

from __future__ import annotations

from rankscope.collect.clock import MILLISECOND_NS

_SHORTEST_NS = 10 * MILLISECOND_NS
_LONGEST_NS = 900 * MILLISECOND_NS  # Readers and publishers expect a sign of life each second.
# A commit's beacon goes to every live source, and grows with each that it acknowledges.
_PER_SOURCE_NS = MILLISECOND_NS // 4


class CommitPace:
    def __init__(self) -> None:
        self._earliest_ns = self._latest_ns = self._fair_ns = 0

    def due_ns(self, has_changes: bool, *, is_quiet: bool) -> int:
        """While messages keep coming, receiving gets as much time as the last commit took.

        Otherwise a slow disk would leave it almost none.
        """
        due_ns = self._earliest_ns if has_changes else self._latest_ns
        return due_ns if is_quiet else max(due_ns, self._fair_ns)

    def note_commit(self, began_ns: int, ended_ns: int, sources: int, *, failed: bool) -> None:
        """`sources` counts the live ones, and again those that this commit acknowledged."""
        spacing_ns = min(max(sources * _PER_SOURCE_NS, _SHORTEST_NS), _LONGEST_NS)
        self._latest_ns = began_ns + _LONGEST_NS
        self._earliest_ns = self._latest_ns if failed else began_ns + spacing_ns
        self._fair_ns = ended_ns + min(ended_ns - began_ns, _LONGEST_NS)
