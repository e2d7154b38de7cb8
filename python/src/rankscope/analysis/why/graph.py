"""The graph algorithms that `why` needs."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def sinks(edges: Mapping[Node, Collection[Node]], starts: Iterable[Node]) -> list[list[Node]]:
    """The strongly connected components that `starts` reach and that no edge leaves.

    Tarjan's algorithm, without recursion: a chain may be as long as the job is large.
    """
    index: dict[Node, int] = {}
    low: dict[Node, int] = {}
    done: set[Node] = set()
    stack: list[Node] = []
    found = []
    for start in starts:
        if start in index:
            continue
        index[start] = low[start] = len(index)
        path = [(start, iter(edges.get(start, ())), len(stack))]
        stack.append(start)
        while path:
            node, targets, height = path[-1]
            for target in targets:
                if target not in index:
                    index[target] = low[target] = len(index)
                    path.append((target, iter(edges.get(target, ())), len(stack)))
                    stack.append(target)
                    break
                if target not in done:
                    low[node] = min(low[node], index[target])
            else:
                path.pop()
                if path:
                    low[path[-1][0]] = min(low[path[-1][0]], low[node])
                if low[node] == index[node]:
                    component = stack[height:]
                    del stack[height:]
                    if not any(t in done for member in component for t in edges.get(member, ())):
                        found.append(component)
                    done.update(component)
    return found


def components(groups: Iterable[Collection[Node]]) -> dict[Node, int]:
    """A number for each node, the same for those that a chain of `groups` joins."""
    groups_of: dict[Node, list[list[Node]]] = defaultdict(list)
    for group in map(list, groups):
        for node in group:
            groups_of[node].append(group)
    numbers: dict[Node, int] = {}
    for number, start in enumerate(groups_of):
        stack = [start]
        while stack:
            node = stack.pop()
            if node not in numbers:
                numbers[node] = number
                for group in groups_of[node]:
                    stack += group
                    group.clear()  # So that each is walked once.
    return numbers


def next_hops(edges: Mapping[Node, Collection[Node]], ends: Iterable[Node]) -> dict[Node, Node]:
    """For each node that leads to one of `ends`, its next node on a shortest way. Nearest first."""
    sources: dict[Node, list[Node]] = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            sources[target].append(node)
    queue = deque(ends)
    seen = set(queue)
    hops = {}
    while queue:
        target = queue.popleft()
        for node in sources[target]:
            if node not in seen:
                seen.add(node)
                hops[node] = target
                queue.append(node)
    return hops
