"""The first call on which members differ, also where a cut between two parts goes through it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from rankscope.analysis.why.examination import Examination, Examined, examine
from rankscope.analysis.why.hang.mismatch import Fragment, Mismatch, open_fragments
from rankscope.engine import Part, plan
from rankscope.engine.catalog import LATEST, span_of
from rankscope.store.run import Run


def earliest_mismatch(
    run: Run, kind: Examination, found: Mapping[Part, Examined]
) -> Mismatch | None:
    if any(part.is_whole for part in found):
        return found[Part()].mismatch
    of_any_time = replace(kind, during=(None, None))
    if kind.blank(last := plan(run)[-1]):  # It has the unfinished rows of every attempt.
        found = {**found, **examine(run, of_any_time, [last])}
    within, before_ns = None, LATEST
    for part, one in found.items():
        if one.mismatch:
            within, before_ns = one.mismatch, span_of(part.edges)[0]
            break
    for part in across_cuts([*(one.fragments for one in found.values()), open_fragments(run)]):
        is_earlier = span_of(part.edges)[0] < before_ns
        if is_earlier and (mismatch := examine(run, of_any_time, [part])[part].mismatch):
            return mismatch
    return within


def across_cuts(parts: Iterable[list[Fragment]]) -> Iterator[Part]:
    """For each cut through calls whose fragments differ, the time that holds those calls whole."""
    calls: dict[tuple[int, int], list[tuple[int, Fragment]]] = defaultdict(list)
    for place, fragments in enumerate(parts):
        for fragment in fragments:
            calls[fragment.comm_key, fragment.seq].append((place, fragment))
    cuts: dict[int, list[Fragment]] = defaultdict(list)
    for placed in calls.values():
        fragments = [fragment for _, fragment in placed]
        types = {fragment.dtype_key for fragment in fragments} - {None}
        if len(types) > 1 or len({fragment.shape_key for fragment in fragments}) > 1:
            cuts[placed[0][0]] += fragments
    for _, fragments in sorted(cuts.items()):
        first_ns = min(fragment.first_end_ns for fragment in fragments)
        last_ns = max(fragment.last_end_ns for fragment in fragments)
        if first_ns < LATEST:
            yield Part(first_ns - 1, last_ns if last_ns < LATEST else None)
