"""A slow worker that is just given fewer tasks. It is as busy as the others, and no one waits."""

from __future__ import annotations

import numpy as np

from rankscope.analysis.why.loss import thresholds
from rankscope.analysis.why.loss.arrays import Floats, lower_median
from rankscope.analysis.why.loss.ledger import Found, Ledger

# With more than this share of the usual tasks, it keeps the others waiting like any late rank.
_FEWER = 0.9


def take(ledger: Ledger, tasks: dict[int, Floats]) -> list[Found]:
    """`tasks` has each worker's own time from one send to the next, by row."""
    found = []
    for master in {ledger.team.members[row].master for row in tasks}:
        ours = {row: ns for row, ns in tasks.items() if ledger.team.members[row].master == master}
        if len(ours) > 1 and (slow := _slow_workers(ours)):
            # The others would take as long as they do now for their share of what it gains.
            shares = ledger.wall / ledger.wall.sum()
            lost = shares * min(sum(slow.values()) / len(ours), ledger.wall.sum())
            ledger.wall -= lost
            ledger.work[list(slow)] = ledger.usual()[list(slow)]
            extra = {row: shares * ns for row, ns in slow.items()}
            data = {
                "extra_ns": np.array(list(slow.values())),
                "tasks": [ours[r].size for r in slow],
            }
            found.append(Found("steady_rank", lost, list(slow), extra, data=data))
    return found


def _slow_workers(tasks: dict[int, Floats]) -> dict[int, float]:
    """Their extra time. Tasks vary by factors, and a few long ones should prove nothing."""
    logs = {row: np.log(ns + 1) for row, ns in tasks.items()}
    freedom = sum(found.size - 1 for found in logs.values())
    squares = sum(float(np.sum((found - found.mean()) ** 2)) for found in logs.values())
    # Wider where there are few tasks, much as Student's t has it.
    spread = np.sqrt(squares / max(freedom, 1)) * (1 + thresholds.SIGNIFICANCE / max(freedom, 1))
    usual_log = lower_median(np.array([found.mean() for found in logs.values()]))
    usual_ns = float(lower_median(np.array([ns.mean() for ns in tasks.values()])))
    usual_count = -lower_median(np.array([-float(ns.size) for ns in tasks.values()]))
    return {
        row: float(ns.sum() - ns.size * usual_ns)
        for row, ns in tasks.items()
        if ns.mean() >= thresholds.SLOWER_WORKER * usual_ns
        and ns.size < _FEWER * usual_count
        and logs[row].mean() - usual_log
        >= thresholds.SIGNIFICANCE * spread * np.sqrt(1 / ns.size + 1 / usual_count)
    }
