"""Where a step takes very many rows, a part holds too few steps. Several are then judged as one."""

from __future__ import annotations

from collections.abc import Mapping

from rankscope.analysis.why.examination import Examined
from rankscope.analysis.why.loss import thresholds
from rankscope.engine import Part


def regroup(found: Mapping[Part, Examined], ranks: int) -> list[Part]:
    """Those that are large enough stay as they are."""
    steps = {part: _steps(one, ranks) for part, one in found.items()}

    def is_small(group: list[Part]) -> bool:
        few = sum(steps[part] for part in group) < thresholds.STEPS_A_PART
        return few and len(group) < thresholds.MOST_PARTS

    groups: list[list[Part]] = []
    for part in found:
        if not groups or not is_small(groups[-1]):
            groups.append([])
        groups[-1].append(part)
    if len(groups) > 1 and is_small(groups[-1]):
        groups[-2:] = [groups[-2] + groups[-1]]
    # A stub beside a large part, as at either end of a run, is not worth reading that again.
    least = thresholds.LEAST_SHARE * sum(steps.values())
    parts = []
    for group in groups:
        counts = sorted(steps[part] for part in group)
        is_worth_it = counts[-1] < thresholds.STEPS_A_PART or sum(counts[:-1]) >= least
        joined = Part(group[0].after_ns, group[-1].through_ns)
        parts += [joined] if is_worth_it and counts[-1] else group
    return parts


def _steps(found: Examined, ranks: int) -> float:
    if found.numbered_steps > 1:
        return found.numbered_steps
    steps = found.judgement.steps if found.judgement else None
    if steps and steps.found_by != "time":
        return steps.steps
    return found.calls / max(ranks, 1) / thresholds.CALLS_A_STEP
