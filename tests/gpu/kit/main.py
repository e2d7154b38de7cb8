"""Runs the parts in turn, whatever becomes of each, and keeps the archive up to date."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kit import native
from kit.machine import KIT, Machine
from kit.part import FailError, Part, SkipError
from kit.pytorch import PyTorch

TOTAL_S = 450  # Leaves half a minute of the 8 to kill what is stuck, and to pack.
LEAST_S = 5
CHECK_S = 25
SLOW_CHECKS_S = {"anchors": 45, "nccl-one-gpu": 45, "nccl-two-gpus": 45}
# A hang in each of the conformance checks must still leave time for the jobs.
ALL_CHECKS_S = 150
SIMULATED_SLACK = 4  # The doubles run on busy machines.


class Plan(NamedTuple):
    name: str
    question: str
    limit_s: float
    run: Callable[[Part], None]
    is_check: bool = False


def plan_parts(machine: Machine) -> list[Plan]:
    """The most valuable come first. `step-time` takes what is left, and `fault` logs an Xid."""
    torch = PyTorch(machine)
    reshard = partial(native.reshard, machine)
    checks = {}
    for line in (KIT / "checks").read_text().splitlines():
        name, question = line.split(maxsplit=1)
        run = partial(native.conformance, machine, name)
        checks[name] = Plan(name, question, SLOW_CHECKS_S.get(name, CHECK_S), run, name != "fault")
    fault = checks.pop("fault")
    return [
        *checks.values(),
        Plan("torch-plain", "Does the job run without rankscope?", 85, torch.plain),
        Plan("torch-healthy", "Are its calls captured, once each?", 45, torch.healthy),
        Plan("torch-late", "And with rank 1 late in every step?", 45, torch.late),
        Plan("torch-hung", "And with rank 1 hung?", 50, torch.hung),
        Plan("torch-graph", "Does each replay of a CUDA graph get a row?", 45, torch.graph),
        Plan("reshard", "Is reshard timed with CUDA events?", 30, partial(reshard, plugin=False)),
        Plan("reshard-late", "And by the plugin, rank 1 late?", 30, partial(reshard, plugin=True)),
        Plan(
            "call-times", "Do calls last as long as PyTorch's profiler says?", 45, torch.call_times
        ),
        Plan("event-times", "And kernels between our events?", 45, torch.event_times),
        Plan(
            "monitor", "Does it agree with nvidia-smi?", 40, partial(native.monitor, machine, torch)
        ),
        Plan("step-time", "What does each mode add to a step?", TOTAL_S, torch.step_time),
        fault,
    ]


class Results:
    """A folder, its summary, and their archive."""

    def __init__(self, scratch: Path, out: Path) -> None:
        self.folder = scratch / "gpu-kit-results"
        self.folder.mkdir()
        out.mkdir(parents=True, exist_ok=True)
        self.archive = out.absolute() / f"gpu-kit-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"
        self.archive.touch(exist_ok=False)
        self.verdicts: dict[str, str] = {}

    def say(self, line: str) -> None:
        with (self.folder / "summary.txt").open("a", errors="replace") as summary:
            print(line, file=summary)
        print(line)

    def run(self, plan: Plan, limit_s: float) -> None:
        self.say(f"\n{plan.name}: {plan.question}")
        part = Part(self.folder / plan.name, limit_s, self.say)
        part.folder.mkdir()
        verdict = "PASS"
        try:
            if limit_s < min(LEAST_S, plan.limit_s):
                raise FailError(f"the time is up. Start it alone: run {plan.name}")
            plan.run(part)
        except SkipError as error:
            part.observe(f"skipped: {error}")
            verdict = "SKIP"
        except FailError as error:
            part.expect(False, str(error))
        except Exception:
            part.expect(False, f"the kit itself failed:\n{traceback.format_exc()}")
        except KeyboardInterrupt:
            part.expect(False, "interrupted")
            raise
        finally:
            self.verdicts[plan.name] = "FAIL" if part.broken else verdict
            part.observe(f"took {limit_s - part.left_s:.1f} s")
            self.say(f"{self.verdicts[plan.name]} {plan.name}")

    def pack(self) -> None:
        """In one step, so that a kit that is killed leaves its last whole archive."""
        draft = self.archive.with_suffix(".part")
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            archive.add(self.folder, self.folder.name)
        draft.replace(self.archive)


def run_parts(
    plans: Sequence[Plan], machine: Machine, results: Results, total_s: float, *, own_limits: bool
) -> None:
    deadline = time.monotonic() + total_s
    results.run(Plan("machine", "What is here?", 0, machine.survey), min(100, total_s))
    checks_deadline = time.monotonic() + ALL_CHECKS_S
    for plan in plans:
        results.pack()
        slack = SIMULATED_SLACK if own_limits and machine.simulated else 1
        until = min(deadline, checks_deadline) if own_limits and plan.is_check else deadline
        if plan.name == "step-time" and plan is not plans[-1]:
            until -= CHECK_S
        results.run(plan, min(plan.limit_s * slack, until - time.monotonic()))


def parse(arguments: Sequence[str], plans: Sequence[Plan]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run",
        description="Checks rankscope on this machine's GPU, and leaves one archive.",
        epilog="Exits with 0 if no part failed, 1 if one did, and 77 if there is no GPU.",
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="only these (default: all)")
    add("--list", action="store_true", help="list the parts")
    add("--out", type=Path, default=Path(), metavar="FOLDER", help="where the archive goes")
    add("--limit", type=int, metavar="SECONDS", help="for each part, in place of its own")
    add("--total", type=int, default=TOTAL_S, metavar="SECONDS", help="for all (%(default)s)")
    options = parser.parse_intermixed_args(arguments)
    if unknown := set(options.parts) - {plan.name for plan in plans}:
        parser.error(f"no part is named {min(unknown)!r}; see --list")
    if options.total <= 0 or (options.limit is not None and options.limit <= 0):
        parser.error("--limit and --total take 1 or more seconds")
    if ":" in str(KIT) or ";" in str(KIT):
        parser.error(f"LD_LIBRARY_PATH cannot hold {KIT}. Move it to a path without : or ;")
    return options


def main(arguments: Sequence[str]) -> int:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="replace")
    with tempfile.TemporaryDirectory(prefix="gpu-kit-", ignore_cleanup_errors=True) as scratch:
        machine = Machine(Path(scratch))
        plans = plan_parts(machine)
        options = parse(arguments, plans)
        if options.list:
            print("\n".join(f"{plan.name:16} {plan.question}" for plan in plans))
            return 0
        plans = [plan for plan in plans if plan.name in options.parts or not options.parts]
        if options.limit:
            plans = [plan._replace(limit_s=options.limit) for plan in plans]
        try:
            results = Results(Path(scratch), options.out)
        except OSError as error:
            print(f"run: cannot write the archive: {error}. Give another --out", file=sys.stderr)
            return 2
        try:
            run_parts(plans, machine, results, options.total, own_limits=not options.limit)
        except KeyboardInterrupt:
            results.verdicts["interrupted"] = "FAIL"
        finally:
            _conclude(results, machine)
    if "FAIL" in results.verdicts.values():
        return 1
    return native.SKIPPED if machine.description.startswith("no GPU") else 0


def _conclude(results: Results, machine: Machine) -> None:
    counts = Counter(results.verdicts.values())
    results.say("")
    for verdict in ("SKIP", "FAIL"):
        if names := [name for name, found in results.verdicts.items() if found == verdict]:
            results.say(f"{verdict}: {' '.join(names)}")
    totals = f"{counts['PASS']} passed, {counts['FAIL']} failed, {counts['SKIP']} skipped"
    results.say(f"{totals}; {machine.description}")
    results.pack()
    print(f"{results.archive} ({os.path.getsize(results.archive) >> 10} KiB)")
