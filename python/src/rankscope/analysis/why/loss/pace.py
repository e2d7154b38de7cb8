"""What a step takes with every loss mended. Parts of a run are compared by it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankscope.analysis.why.loss.account import Account
from rankscope.analysis.why.loss.activities import Key
from rankscope.analysis.why.loss.arrays import variation
from rankscope.analysis.why.verdict import Party

_NAMES = 16


@dataclass(frozen=True)
class Pace:
    """Means over the steps."""

    team: list[Party]
    bytes: float
    calls: float
    step_ns: float
    error_ns: float  # The standard error of `step_ns`.
    work_ns: float  # Of the busiest rank.
    transfer_ns: float
    all_synchronise: bool  # Else some transfer is in no `transfer_ns`.
    spent_ns: list[tuple[Key, float]]  # By a typical rank.

    @classmethod
    def of(cls, account: Account) -> Pace | None:
        digest, steps = account.digest, account.digest.steps
        if digest.found_by == "time" or not digest.wall_known or steps.wall.size < 3:
            return None
        mended = steps.wall - sum(loss.found.lost for loss in account.losses)
        slower = sum(x.found.ns for x in account.losses if x.found.pattern == "slow_transfer")
        members, count = digest.team.members, mended.size
        blamed = {row for loss in account.losses for row in loss.found.ranks}
        typical = next((row for row in range(len(members)) if row not in blamed), 0)
        spent = account.activities.spent(typical)
        return cls(
            [member.party for member in members],
            float(steps.bytes.mean()),
            float(steps.calls.mean()),
            float(mended.mean()),
            float(variation(mended) / np.sqrt(count)),
            float(account.work_ns.max() / count),
            max(float(steps.transfer.sum()) - slower, 0) / count,
            all(seat.synchronising for m in members for seat in m.seats if seat.regular),
            [(key, spent[key] / count) for key in sorted(spent, key=lambda k: -spent[k])[:_NAMES]],
        )
