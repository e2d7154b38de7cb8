"""What the benchmark scripts share: interleaved rounds, medians with spread, and one table.

A benchmark reports; it never fails for being slow. It fails only when it cannot run.
"""

import argparse
import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RANKSCOPE_BUILD_DIR", ROOT / "build"))
RANKSCOPE = [sys.executable, "-m", "rankscope"]


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a few seconds, to see that it works")
    parser.add_argument("--long", action="store_true", help="also the runs that take minutes")
    return parser.parse_args()


def program(name):
    return str(BUILD / "bin" / name)


@dataclass
class Samples:
    values: list

    @property
    def median(self):
        return statistics.median(self.values)

    def over(self, other):
        """The ratio within each round, so that drift between rounds cancels."""
        return Samples([a / b for a, b in zip(self.values, other.values, strict=True)])

    def __format__(self, spec):
        spec = spec or ".3g"
        return f"{self.median:{spec}} ({min(self.values):{spec}} to {max(self.values):{spec}})"


def interleave(rounds, **contenders):
    """Calls each contender once a round, and gives the Samples of what each returned."""
    results = {name: Samples([]) for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].values.append(measure())
    return results


def row(what, figure, target="", met=None, delivered=""):
    """One line of the table. `delivered` says how many rows arrived, of how many."""
    verdict = {True: "met", False: "MISSED", None: ""}[None if met is None else bool(met)]
    print(f"| {what} | {figure} | {target} | {verdict} | {delivered} |", flush=True)


def skip(what, reason):
    row(what, f"skipped: {reason}")
