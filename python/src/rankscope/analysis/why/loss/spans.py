"""Adds to each rank's timeline what its spans say of its work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Cover, Flags, Ints, by_key
from rankscope.analysis.why.loss.teams import Member, member_table
from rankscope.analysis.why.loss.timeline import Timeline, batches
from rankscope.analysis.why.matching import Matching

# Whether a name runs beside calls is learnt from so many spans of so many ranks.
_SAMPLE_SPANS, _SAMPLE_RANKS = 200_000, 8
# The middle of a call is this far from both of its ends, which two timers may place differently.
_EDGE_SHARE, _EDGE_NS = 0.05, 50_000
# On a busy host, the thread that stamps a call's end may be this share of a long wait behind.
_STAMPED_LATE = 0.25


def add_spans(
    matching: Matching,
    members: list[Member],
    timelines: dict[int, Timeline],
    spans: str,
    expected: Collection[str],
) -> None:
    """Only a rank's first thread counts, and only spans that are timed where its calls are: a
    loader in the background, or a host that runs ahead of its GPU, delays no step."""
    names = matching.scratch.rows(pa.table({"name": pa.array(list(expected), pa.string())}))
    meant = f"name IN (FROM {names})" if expected else "false"
    beside = matching.among("hash(name)", _names_beside(matching, members, timelines, spans))
    for batch in batches(members):
        table = matching.run.sql(
            f"""SELECT who, start_ns, duration_ns, thread, on_gpu::TINYINT,
                       coalesce({beside}, false)::TINYINT, coalesce({meant}, false)::TINYINT
                FROM {spans} JOIN {member_table(matching, batch)} USING (party)"""
        )
        for who, (start_ns, duration_ns, thread, on_gpu, is_beside, is_meant) in by_key(table):
            timeline, end_ns = timelines[who], start_ns + duration_ns
            main = _main(timeline, thread, on_gpu)
            # What a thread in the background does is not why its rank is late, meant or not.
            is_meant = is_meant * ((thread == thread.min()) | (on_gpu > 0))
            timeline.spans, timeline.beside, timeline.expected = (
                Cover(start_ns[chosen], end_ns[chosen])
                for chosen in (main, main & (is_beside > 0), is_meant > 0)
            )


def _main(timeline: Timeline, thread: Ints, on_gpu: Ints) -> Flags:
    alike = on_gpu == timeline.on_gpu
    if timeline.on_gpu or not alike.any():
        return np.asarray(alike)
    return np.asarray(alike & (thread == thread[alike].min()))


def _names_beside(
    matching: Matching, members: list[Member], timelines: dict[int, Timeline], spans: str
) -> set[int]:
    """Hashes of the names whose spans end in the middle of calls, and so do not wait for them.

    Another thread may stamp a call's end late, which makes a short wait look the same. So a name
    that spends more time in calls that end with it, on all ranks together, waits for them.
    """
    sample = members[:: -(-len(members) // _SAMPLE_RANKS)]
    table = matching.run.sql(
        f"""SELECT who, start_ns + duration_ns, duration_ns, thread, on_gpu::TINYINT, hash(name)
            FROM {spans} JOIN {member_table(matching, sample)} USING (party)
            LIMIT {_SAMPLE_SPANS}"""
    )
    found: set[int] = set()
    beside_ns: dict[int, float] = defaultdict(float)  # Less the time in calls that end with it.
    for who, (end_ns, duration_ns, thread, on_gpu, name) in by_key(table):
        waits, main = timelines[who].waits, _main(timelines[who], thread, on_gpu)
        call = np.maximum(np.searchsorted(waits.starts, end_ns) - 1, 0)
        edge_ns = np.maximum(_EDGE_SHARE * (waits.ends - waits.starts)[call], _EDGE_NS)
        passed_ns, left_ns = end_ns - waits.starts[call], waits.ends[call] - end_ns
        inside = np.minimum(passed_ns, left_ns) > edge_ns
        covered_ns = np.maximum(np.minimum(passed_ns, duration_ns) + np.minimum(left_ns, 0), 0)
        late_ns = 0 if timelines[who].on_gpu else _STAMPED_LATE * (passed_ns + left_ns)
        ends_with_it = (-edge_ns <= left_ns) & (left_ns <= np.maximum(edge_ns, late_ns))
        votes = covered_ns * np.where(ends_with_it, -1, inside)
        keys, which = np.unique(name[main], return_inverse=True)
        shares = np.bincount(which, inside[main]) / np.bincount(which)
        found.update(keys[shares >= thresholds.BESIDE].tolist())
        for key, ns in zip(keys.tolist(), np.bincount(which, votes[main]).tolist(), strict=True):
            beside_ns[key] += ns
    return {key for key in found if beside_ns[key] > 0}
