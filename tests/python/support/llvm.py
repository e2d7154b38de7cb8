"""What the tests and the benchmark of the LLVM and MLIR adapters share."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

# Real code of several kinds: containers, locks, formatting templates.
OWN_SOURCES = ["src/compile/pass_tree.cc", "src/base/notices.cc", "src/base/format.cc"]
OWN_FLAGS = ["-std=c++17", "-O2", f"-I{ROOT}/include", f"-I{ROOT}/src"]


def plugin(build):
    return build / "lib" / "rankscope_llvm_plugin.so"


def builds(build, target):
    """Whether CMake set a target up. It leaves out those whose dependencies are missing."""
    return f"/{target}.dir/" in (build / "compile_commands.json").read_text()


def llvm_tool(build, name):
    """A program of the LLVM that the build found, or None."""
    cache = (build / "CMakeCache.txt").read_text()
    found = re.search(r"^RANKSCOPE_LLVM_CONFIG:\w+=(.+)$", cache, re.MULTILINE)
    if found is None or not builds(build, "rankscope_llvm_plugin"):
        return None
    tool = Path(subprocess.check_output([found[1], "--bindir"], text=True).strip()) / name
    return tool if tool.exists() else None


def optimiser_seconds(time_reports):
    """Wall time by pass, summed over the optimiser's sections of clang's -ftime-report.

    Code generation has a second section with the same title.
    """
    seconds = Counter()
    for section in time_reports.split("Pass execution timing report")[1:]:
        table = section.split(" Total\n")[0]
        if "InstCombinePass" in table:
            for wall, name in re.findall(r"([\d.]+) \( *[\d.]+%\)  (\S.*)$", table, re.MULTILINE):
                seconds[name] += float(wall)
    assert seconds, f"no optimiser section in:\n{time_reports}"
    return seconds


def seconds_with_analyses(run):
    """Time by pass as -ftime-report counts it: with its analyses, without the passes inside it."""
    rows = run.sql("""
        SELECT p.name, sum(p.self_ns + coalesce(a.ns, 0)) / 1e9 AS seconds
        FROM passes p LEFT JOIN (
            SELECT source, compile, parent, sum(duration_ns) AS ns
            FROM passes WHERE kind = 'analysis' GROUP BY ALL
        ) a ON (a.source, a.compile, a.parent) = (p.source, p.compile, p.position)
        WHERE p.kind = 'pass' GROUP BY p.name""")
    return {row["name"]: row["seconds"] for row in rows.to_pylist()}


def top(seconds, count):
    return sorted(seconds, key=seconds.get, reverse=True)[:count]


def many_layers(count):
    """The example's MLIR module, `count` times over."""
    layer = (ROOT / "examples/mlir/mlp.mlir").read_text()
    return "".join(re.sub(r"@(\w+)", rf"@\1_{number}", layer) for number in range(count))


def lower_with_both_timers(program, module, *flags):
    """Runs the MLIR example. Gives our places, and MLIR's as (depth, name, seconds).

    MLIR's seconds are its first column: with threads, the sum over them.
    """
    done = subprocess.run(
        [program, module, "--json", "--mlir-timing", *flags],
        capture_output=True,
        text=True,
        check=True,
    )
    lines = re.findall(
        r"^ +(-?[\d.]+) \( *-?[\d.]+%\)(?: +-?[\d.]+ \( *-?[\d.]+%\))?  ( *)(\S.*)$",
        done.stderr,
        re.MULTILINE,
    )
    theirs = [
        (len(indent) // 2, name.removeprefix("(A) "), float(seconds))
        for seconds, indent, name in lines
        if name not in ("Rest", "Total")
    ]
    return json.loads(done.stdout)["passes"], theirs
