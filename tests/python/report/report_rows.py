"""Rows for the tests of `report` and `diff`."""

from rankscope import open_run
from rankscope.analysis.report import build_report
from support.runs import write_run

MS, S = 10**6, 10**9
T0 = 1_800_000_000 * S

# Text that a shell, a spreadsheet, SQL, rich, HTML or Plotly would act on.
ODD_NAMES = (
    "=1+1",
    "a'); DROP TABLE spans; --",
    "[bold red]x[/]",
    "\x1b[2Jclear",
    '</script><img src=x onerror="window.ran=1">',
    '<b>b</b> &lt; %{x} <a href="x">',
    "{{ 7 * 7 }} {rows} $ops",
)


def report_of(tmp_path, last_ns=None, **tables):
    with open_run(write_run(tmp_path / "run", **tables), last_ns=last_ns) as run:
        return build_report(run)


def span(name, duration_ns, rank=0, start_ns=T0, **more):
    times = {"start_ns": start_ns, "duration_ns": duration_ns}
    return {"rank": rank, "name": name, "timer": "host", "status": "ok", **times, **more}


def call(duration_ns, rank=0, kind="all_reduce", size=1024, start_ns=T0, **more):
    comm = {"comm": "dp", "comm_id": "7", "comm_rank": rank, "comm_size": 4}
    times = {"start_ns": start_ns, "duration_ns": duration_ns}
    return {"rank": rank, "kind": kind, "bytes": size, "status": "ok", **comm, **times, **more}


def operation(op, duration_ns, name="reshard", start_ns=T0, **more):
    times = {"start_ns": start_ns, "duration_ns": duration_ns}
    return {"op": op, "name": name, "status": "ok", **times, **more}


def compiled(*compiles):
    """The tables for compiles given as (fields, tree), a tree being [(name, self_ns, *more)].

    In `more`, a list is the pass's own tree and a dict has further columns.
    """
    tables = {"compiles": [], "passes": []}
    for number, (fields, tree) in enumerate(compiles):
        ids = {"compile": number, "status": "ok", "start_ns": T0 + number * MS}
        ids |= {key: fields[key] for key in ("op", "rank", "source") if key in fields}
        rows = []
        total = _add_passes(rows, tree, None)
        tables["passes"] += [ids | row for row in rows]
        tables["compiles"].append(ids | {"name": "planner", "duration_ns": total} | fields)
    return tables


def _add_passes(rows, tree, parent):
    total = 0
    for name, self_ns, *more in tree:
        path = name if parent is None else f"{rows[parent]['path']}/{name}"
        row = {"name": name, "path": path, "position": len(rows), "parent": parent}
        rows.append(row)
        inner = next((item for item in more if isinstance(item, list)), [])
        duration_ns = self_ns + _add_passes(rows, inner, row["position"])
        row |= {"self_ns": self_ns, "duration_ns": duration_ns, "runs": 1, "kind": "pass"}
        row |= next((item for item in more if isinstance(item, dict)), {})
        total += duration_ns
    return total


def odd_tables():
    """Every table, with an odd name wherever a user can put one."""
    tables = compiled(*(({"name": n, "op": "1"}, [(n, MS, [(n, MS)])]) for n in ODD_NAMES))
    tables |= {
        name: [] for name in ("spans", "operations", "collectives", "counters", "gpu", "nic")
    }
    for index, name in enumerate(ODD_NAMES):
        at = T0 + index * 10 * MS
        tables["spans"].append(span(name, 9 * MS, start_ns=at, op="1", step=0))
        tables["operations"].append(operation("1" if index == 0 else name, S - index, name))
        tables["collectives"].append(call(MS, start_ns=at, op=name, origin=name))
        tables["counters"].append({"time_ns": at, "name": name, "kind": "wait", "calls": 1})
        for time_ns in (T0, T0 + S):
            reading = {"host": name, "time_ns": time_ns}
            tables["gpu"].append(reading | {"index": 0, "model": name, "power_w": 100})
            tables["nic"].append(reading | {"interface": name, "rx_bytes_per_s": 5e6})
    return tables | {"sources": [{"role": ODD_NAMES[4], "notes": {ODD_NAMES[4]: ODD_NAMES[3]}}]}
