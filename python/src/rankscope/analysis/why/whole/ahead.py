"""Makes the digests that `why` will ask for, while a run is collected and still has the rows."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from rankscope.analysis.why.examination import Examination, examination_of, examine
from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.settings import Settings
from rankscope.analysis.why.whole.differing import across_cuts
from rankscope.analysis.why.whole.grouping import regroup
from rankscope.analysis.why.whole.seams import judge_seams
from rankscope.engine import Part, is_complete
from rankscope.engine.catalog import LATEST, span_of
from rankscope.model.job import load_job
from rankscope.store.run import Run


def examinations(run: Run, *, every_attempt: bool) -> list[Examination]:
    """With the default options. Else they are of the latest attempt."""
    attempts = sorted(run.identities.starts) if every_attempt else []
    jobs = [load_job(run, attempt) for attempt in attempts] or [load_job(run)]
    return [examination_of(job, Settings()) for job in jobs]


def prepare(run: Run, kind: Examination, parts: Sequence[Part], *, is_over: bool) -> int:
    """Those of groups and seams among the run's first parts.

    Returns the time after which rows may be needed again, once later parts have come.
    """
    own = [part for part in parts if not kind.blank(part)]
    if not own:
        return LATEST
    goes_on = not is_over and own[-1] == parts[-1]
    found = examine(run, kind, own)
    examine(run, kind, list(across_cuts(one.fragments for one in found.values())))
    job = load_job(run, kind.attempt)
    groups = regroup(found, job, lambda part: is_complete(run, kind, part), goes_on=goes_on)
    found |= examine(run, kind, [part for part in groups if part not in found])
    judge_seams(run, kind, [found[part] for part in groups], at_the_end=False)
    if not goes_on:
        return LATEST
    judgement = next((found[part].judgement for part in groups[::-1] if found[part].calls), None)
    if judgement and judgement.steps:
        step_ns = statistics.median_low(judgement.steps.mean_ns)
        return judgement.steps.end_ns[-1] - thresholds.STEPS_BESIDE_A_SEAM * step_ns
    return span_of(groups[-1].edges)[1] if groups else span_of(own[0].edges)[0]
