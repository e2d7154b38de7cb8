"""Processes that are killed at a random instruction, each held against its own ledger."""

import sys
import tempfile
from pathlib import Path

from harness import ROOT, arguments, program, row

sys.path.append(str(ROOT / "tests/python"))
from support.kills import kill_at_random

options = arguments(__doc__)
kills = 5 if options.quick else 1000 if options.long else 100
wrong = stored = signals = 0
for first in range(0, kills, 50):
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(first, min(kills, first + 50))
        status, faults = kill_at_random(program("host_crashes"), Path(folder), seeds)
    for seed, found in faults.items():
        print(f"seed {seed}: {found}", file=sys.stderr)
    wrong += len(faults)
    stored += status.stored
    signals += sum(source.signal == "SIGKILL" for source in status.sources)
what = "Kills after which every finished row is stored once, with what was truly open"
row(what, f"{kills - wrong} of {kills}", "All", not wrong, f"{stored:,}")
row("Kills whose signal is known", f"{signals} of {kills}")
