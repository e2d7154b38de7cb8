"""Pass timing: what it costs, and whether it agrees with MLIR's and LLVM's own reports.

A pass is an empty one under `RunTimed`, in bursts of 1,024 with a live collector. Its figure holds
its share of the compile: the tree, the returned timings, the heartbeat marks and the rows.
MLIR's timer encloses ours, so it is longer by a fixed amount for each run. That shows in a pass
that takes only a few microseconds on each function.
The plugin's cost is the compiler process's CPU time, the library's threads included, on this
project's own sources at -O2. The compiles with and without it share one core at the same time:
taken in turn, their ratio varies by more than the cost.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, RANKSCOPE, ROOT, Samples, arguments, program, row, skip

from rankscope import open_run

sys.path.insert(0, str(ROOT / "tests/python"))
from support import llvm


def collected(scratch, *command, text_in=None):
    """Runs a command under `rankscope run`. Gives its result, its folder, and what arrived."""
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "run"
    done = subprocess.run(
        [*RANKSCOPE, "run", "--out", folder, "--", *command],
        cwd=scratch,
        input=text_in,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    with open_run(folder) as run:
        status = run.status()
    return done, folder, f"{status.stored:,} of {status.recorded:,}"


def timed(scratch, commands, at_once=1):
    timer = ROOT / "tests/bench/compile/time_commands.py"
    groups = [commands[first : first + at_once] for first in range(0, len(commands), at_once)]
    listing = json.dumps(groups, default=str)
    done, folder, delivered = collected(scratch, sys.executable, timer, text_in=listing)
    return json.loads(done.stdout), done.stderr, folder, delivered


def pass_cost(scratch, rounds):
    for passes, target in ((32, 8), (4, None)):
        done, _, delivered = collected(scratch, program("bench_pass"), str(passes), str(rounds))
        lines = [map(float, line.split()) for line in done.stdout.splitlines()]
        floor, each = (Samples(list(column)) for column in zip(*lines, strict=True))
        ratio = each.over(floor)
        row(
            f"A pass under `RunTimed`, {passes} in a compile",
            f"{ratio} times two `rdtsc` reads; {each.median:.0f} ns",
            f"at most {target}" if target else "",
            target and ratio.median <= target,
            delivered,
        )


def whole_models(count):
    """Functions that each hold the 48 matrix products of a model of 12 layers."""
    matrix = "memref<768x768xf32>"
    product = (
        f"  linalg.fill ins(%zero : f32) outs(%h : {matrix})\n"
        f"  linalg.matmul ins(%x, %w : {matrix}, {matrix}) outs(%h : {matrix})\n"
    )
    return "".join(
        f"func.func @model_{number}(%x: {matrix}, %w: {matrix}, %h: {matrix}) {{\n"
        f"  %zero = arith.constant 0.0 : f32\n{product * 48}  return\n}}\n"
        for number in range(count)
    )


def mlir_agreement(scratch, shape, text):
    module = scratch / "module.mlir"
    module.write_text(text)
    for label, flags in (("one thread", ["--mlir-disable-threading"]), ("threads", [])):
        ours, theirs = llvm.lower_with_both_timers(program("mlir_lower"), module, *flags)
        long = [
            (place, 1e9 * seconds)
            for place, (_, _, seconds) in zip(ours, theirs, strict=True)
            if place["kind"] == "pass" and seconds > 0.005
        ]
        errors = [100 * abs(place["summed_ns"] / ns - 1) for place, ns in long]
        gaps = [
            (ns - place["summed_ns"]) / place["runs"] for place, ns in long if place["runs"] > 1
        ]
        what = f"MLIR passes above 5 ms against its own report, {shape}, {label}"
        if errors:
            figure = f"{len(errors)} passes, off by {Samples(errors):.2f} %"
            if gaps:
                figure += f"; MLIR's are {Samples(gaps).median:.0f} ns a run longer"
            row(what, figure, "within 5%", max(errors) <= 5)
        else:
            skip(what, "no pass took 5 ms")


def with_and_without(scratch, clang, compiles, rounds, at_once=1):
    """Each round's wall and CPU seconds, without and with the plugin. Each goes first in turn."""
    flags = ([], [f"-fpass-plugin={llvm.plugin(BUILD)}"])
    plan = [
        (number, side, [clang, *flags[side], "-c", *compile_, "-o", f"{side}.o"])
        for number in range(rounds)
        for compile_ in compiles
        for side in (number % 2, 1 - number % 2)
    ]
    times, _, _, delivered = timed(scratch, [command for _, _, command in plan], at_once)
    totals = {(side, key): Samples([0] * rounds) for side in (0, 1) for key in ("wall", "cpu")}
    for (number, side, _), seconds in zip(plan, times, strict=True):
        for key, value in seconds.items():
            totals[side, key].values[number] += value
    return totals, delivered


def plugin_cost(scratch, clang, which, compiles, rounds):
    totals, delivered = with_and_without(scratch, clang, compiles, rounds, at_once=2)
    ratios = totals[1, "cpu"].over(totals[0, "cpu"])
    more = Samples([100 * (ratio - 1) for ratio in ratios.values])
    what = f"clang's CPU time with the plugin, on {which}"
    row(what, f"{more:+.1f} %", "at most 3% more", more.median <= 3, delivered)


LIBRARY_FOLDERS = ("base", "c", "compile", "record", "session", "ship", "sink", "wire")


def whole_library():
    flags = [*llvm.OWN_FLAGS, f"-I{BUILD}/src", '-DRANKSCOPE_VERSION_TEXT="0"']
    folders = [ROOT / "src" / name for name in LIBRARY_FOLDERS]
    return [[*flags, source] for folder in folders for source in sorted(folder.glob("*.cc"))]


def plugin_fixed_cost(scratch, clang, quick):
    (scratch / "tiny.c").write_text("int next(int x) { return x + 1; }\n")
    totals, delivered = with_and_without(scratch, clang, [["-O2", "tiny.c"]], 3 if quick else 40)
    for key, name in (("wall", "Wall"), ("cpu", "CPU")):
        pairs = zip(totals[1, key].values, totals[0, key].values, strict=True)
        added = Samples([1e3 * (on - off) for on, off in pairs])
        figure = f"{added:+.1f} ms, on {1e3 * totals[0, key].median:.0f} ms"
        row(f"{name} time that the plugin adds to a one-line compile", figure, delivered=delivered)


def llvm_agreement(scratch, clang, own):
    flags = [clang, f"-fpass-plugin={llvm.plugin(BUILD)}", "-ftime-report", "-c"]
    _, reports, folder, delivered = timed(scratch, [flags + compile_ for compile_ in own])
    theirs = llvm.optimiser_seconds(reports)
    with open_run(folder) as run:
        ours = llvm.seconds_with_analyses(run)
    first = llvm.top(theirs, 10)
    shared = len(set(first) & set(llvm.top(ours, 10)))
    ratios = Samples([ours[name] / theirs[name] for name in first])
    figure = f"{shared} of 10 the same; our times are {ratios:.2f} of theirs"
    row("Top passes against `-ftime-report`", figure, delivered=delivered)


def main():
    options = arguments(__doc__)
    quick = options.quick
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        pass_cost(scratch, 1 if quick else 9)
        if llvm.builds(BUILD, "mlir_lower"):
            mlir_agreement(scratch, "large functions", whole_models(2 if quick else 20))
            mlir_agreement(scratch, "tiny functions", llvm.many_layers(30 if quick else 400))
        else:
            skip("MLIR passes against its own report", "no MLIR 19")
        clang = llvm.llvm_tool(BUILD, "clang")
        if clang is None:
            skip("The pass plugin", "no LLVM 19 with clang")
            return
        sources = llvm.OWN_SOURCES[:1] if quick else llvm.OWN_SOURCES
        own = [[*llvm.OWN_FLAGS, ROOT / source] for source in sources]
        plugin_cost(scratch, clang, f"{len(own)} of our sources", own, 1 if quick else 5)
        if options.long:
            library = whole_library()
            plugin_cost(scratch, clang, f"the library's {len(library)} sources", library, 1)
        plugin_fixed_cost(scratch, clang, quick)
        llvm_agreement(scratch, clang, own)


if __name__ == "__main__":
    main()
