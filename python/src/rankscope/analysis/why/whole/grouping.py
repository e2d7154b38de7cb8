"""Where a step takes very many rows, a part holds too few steps. Several are then judged as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rankscope.analysis.why.examination import Examined
from rankscope.analysis.why.loss import thresholds
from rankscope.engine import Part
from rankscope.model.job import Job


def regroup(
    found: Mapping[Part, Examined],
    job: Job,
    can_join: Callable[[Part], bool],
    *,
    goes_on: bool = False,
) -> list[Part]:
    """Those that are large enough stay as they are, and so do those whose rows have expired.

    If the run `goes_on`, the last parts are left out while their group waits for more.
    """
    ranks = sum(len(process.ranks) for process in job.processes.values())
    steps = {part: _steps(one, ranks) for part, one in found.items()}

    def is_small(group: list[Part]) -> bool:
        few = sum(steps[part] for part in group) < thresholds.STEPS_A_PART
        return few and len(group) < thresholds.MOST_PARTS

    groups: list[list[Part]] = []
    grouped = list(found)
    rest = [grouped.pop()] if len(grouped) > 1 and not found[grouped[-1]].calls else []
    for part in grouped:
        if not groups or not is_small(groups[-1]):
            groups.append([])
        groups[-1].append(part)
    if goes_on and is_small(groups[-1]) and any(steps[part] for part in groups[-1]):
        groups, rest = groups[:-1], []
    elif len(groups) > 1 and is_small(groups[-1]) and can_join(_joined(groups[-2] + groups[-1])):
        groups[-2:] = [groups[-2] + groups[-1]]
    # A stub beside a large part, as at either end of a run, is not worth reading that again.
    least = thresholds.LEAST_SHARE * sum(steps.values())
    parts = []
    for group in groups:
        counts = sorted(steps[part] for part in group)
        is_worth_it = counts[-1] < thresholds.STEPS_A_PART or sum(counts[:-1]) >= least
        joins = len(group) > 1 and is_worth_it and counts[-1] and can_join(_joined(group))
        parts += [_joined(group)] if joins else group
    return parts + rest


def _joined(group: list[Part]) -> Part:
    return Part(group[0].after_ns, group[-1].through_ns)


def _steps(found: Examined, ranks: int) -> float:
    if found.numbered_steps > 1:
        return found.numbered_steps
    steps = found.judgement.steps if found.judgement else None
    if steps and steps.found_by != "time":
        return steps.steps
    return found.calls / max(ranks, 1) / thresholds.CALLS_A_STEP
