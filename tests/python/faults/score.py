"""Holds what `why` says of a recorded pair against its truth."""

import json
from dataclasses import dataclass

from faults.cases import APIS, FAULTS, Case
from rankscope import open_run
from rankscope.analysis.why import Verdict, diagnose

TOLERANCE = 0.05
CHECKS = ("slow", "pattern", "ranks", "span", "share")


@dataclass
class Score:
    case: Case
    share: float  # The true one.
    disturbed: bool
    faulty: Verdict
    healthy: Verdict

    @property
    def error(self):
        """Of the share that `why` says was lost."""
        return self.faulty.lost.share - self.share if self.faulty.lost else None

    @property
    def wrong(self):
        """The checks that the faulty run fails."""
        case, first = self.case, next(iter(self.faulty.losses), None)
        passes = {
            "slow": self.faulty.verdict == "slow",
            "pattern": first and first.pattern == case.pattern,
            "ranks": first and sorted(first.ranks) == case.who,
            "span": first and first.span in case.right_spans,
            "share": self.error is not None and abs(self.error) <= TOLERANCE,
        }
        return [check for check in CHECKS if not passes[check]]

    @property
    def false_alarm(self):
        return self.healthy.verdict == "slow"


def score(folder):
    truth = json.loads((folder / "truth.json").read_text())
    verdicts = []
    for twin in ("faulty", "healthy"):
        with open_run(folder / twin, threads=1) as run:
            verdicts.append(diagnose(run))
    return Score(Case(**truth["case"]), truth["share"], truth["disturbed"], *verdicts)


def describe(case):
    traits = {
        f"{case.stages} stages": case.stages > 1,
        "interleaved": case.interleaved,
        "overlaps": case.overlaps,
        "no `step`": not case.gives_step,
        "forward untimed": not case.times_forward,
    }
    words = [case.api, case.shape, f"{case.ranks} ranks", f"{case.steps} steps"]
    return ", ".join([case.fault, *words, *(trait for trait, has in traits.items() if has)])


def misses(scores):
    """Lines that show each miss and each false alarm."""
    for each in scores:
        case, said = each.case, each.faulty
        if each.wrong:
            yield f"seed {case.seed} misses {', '.join(each.wrong)}: {describe(case)}"
            true = f"{each.share:.1%}{' (disturbed)' * each.disturbed}"
            yield f"  true: {true}; {case.pattern} {case.who} {case.right_spans}"
            losses = (
                f"; {x.pattern} {x.ranks} {x.span} {x.share or 0:.1%}" for x in said.losses[:3]
            )
            lost = f"{said.lost.share:.1%}" if said.lost else "no share"
            yield f"  said: {lost}{''.join(losses)}\n  {said.verdict}: {said.reason}"
        if each.false_alarm:
            yield f"seed {case.seed}'s healthy twin is slow: {describe(case)}"
            yield f"  {each.healthy.reason}"


def table(scores):
    """Lines that count what is right, by pattern and by API."""
    groups = {name: [s for s in scores if s.case.pattern == name] for name in FAULTS}
    groups |= {name: [s for s in scores if s.case.api == name] for name in APIS}
    row = "{:14}{:>5}{:>10}{:>6}{:>9}{:>7}{:>6}{:>7}{:>13}{:>12}".format
    yield row("", "runs", "all right", *CHECKS, "worst error", "twins slow")
    for name, group in (groups | {"all": scores}).items():
        right = [sum(check not in each.wrong for each in group) for check in CHECKS]
        errors = [each.error for each in group if each.error is not None]
        worst = f"{100 * max(errors, key=abs):+.1f}" if errors else "-"
        whole, alarms = sum(not s.wrong for s in group), sum(s.false_alarm for s in group)
        if group:
            yield row(name, len(group), whole, *right, worst, alarms)
