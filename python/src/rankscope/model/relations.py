"""The model's relations, which a query names as `model.spans`. docs/model.md has their columns.

A relation is a query over the stored tables, and is put in the place of its name. So it costs
nothing until it is read, and then only the columns that are used.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing

from rankscope.model.aborts import status_sql
from rankscope.model.kinds import BLOCKED_SQL, FLOW, PRIVATE_KINDS, listed
from rankscope.model.ranks import rank_sql
from rankscope.store.run import Run
from rankscope.store.schema import TABLES

_RELATION = re.compile(r"\bmodel\.(\w+)")
_ON_GPU = "coalesce(timer IN ('cuda_event', 'kernel') OR stream IS NOT NULL, false) AS on_gpu"
_COMPILE_KEY = "hash(hash(source, compile)) AS compile_key"

# A card with no UUID goes by its PCI address or its index, which repeat from host to host.
_CARD = """CASE WHEN uuid NOT LIKE '%:%' THEN uuid
                ELSE concat(host, '/', coalesce(uuid, index::TEXT)) END"""

# Each reads the stored table of its first item. `{rank}` is the rule of ranks.py.
_DEFINED = {
    "processes": (
        "sources",
        """*, coalesce(state IN ('running', 'silent'), false) AS unended,
            last_heard_ns - heartbeat_ns AS behind_ns""",
    ),
    "spans": ("spans", f"* REPLACE ({{rank}} AS rank), {_ON_GPU}"),
    "calls": (
        "collectives",
        f"""* REPLACE ({{rank}} AS rank, coalesce(start_ns, enqueue_ns) AS start_ns,
                       {BLOCKED_SQL} AS blocked_ns, {{status}} AS status),
            blocked_ns IS NOT NULL AS blocked_seen, coalesce(enqueue_ns, start_ns) AS opened_ns,
            {FLOW} AS flow, kind NOT IN {listed(PRIVATE_KINDS)} AS joined_by_all, {_ON_GPU}""",
    ),
    "group_calls": ("group_calls", f"* REPLACE ({{rank}} AS rank), {FLOW} AS flow"),
    "compiles": ("compiles", f"* REPLACE ({{rank}} AS rank), rank AS for_rank, {_COMPILE_KEY}"),
    "passes": ("passes", f"* REPLACE ({{rank}} AS rank), {_COMPILE_KEY}"),
    # An exporter repeats its values, so `scraped` comes last among the series of one device.
    "gpu_readings": (
        "gpu",
        f"""*, {_CARD} AS device, hash(hash(source, via, {_CARD}, partition)) AS series,
            coalesce(via IN ('dcgm', 'amd_dme'), false) AS scraped,
            hash(partition, source, via) AS tiebreak""",
    ),
    # The speed that a veth or a bridge states limits nothing.
    "link_readings": (
        "nic",
        """*, hash(hash(host, interface)) AS device, hash(hash(source, host, interface)) AS series,
            false AS scraped, hash(source) AS tiebreak,
            coalesce(kind, '') NOT IN ('virtual', 'loopback') AS physical,
            if(physical, greatest(rx_bytes_per_s, tx_bytes_per_s) / nullif(link_bytes_per_s, 0),
               NULL) AS fullness""",
    ),
}
# Any other table is a relation of its own name. `clocks` is read only through clocks.py.
_DEFINED |= {
    name: (name, "* REPLACE ({rank} AS rank)" if "rank" in table.column_names else "*")
    for name, table in TABLES.items()
    if name not in {"clocks", *(stored for stored, _ in _DEFINED.values())}
}

RELATIONS = {name: stored for name, (stored, _) in _DEFINED.items()}  # With its stored table.


def relation_of(table: str) -> str:
    """For code that also gets a stored table's rows from the collector."""
    return next(f"model.{name}" for name, stored in RELATIONS.items() if stored == table)


def expand(run: Run, query: str) -> str:
    """The query as SQL over the stored tables."""
    return _RELATION.sub(lambda found: _definition(run, found[1]), query)


def in_portions(run: Run, query: str) -> Generator[str, None, None]:
    """The same for each of `Run.portions`.

    The query must read one relation, treat each row on its own, and name the columns that it needs.
    """
    [name] = _RELATION.findall(query)
    before, _, after = _RELATION.split(query)
    words = re.findall(r"\w+", query + _definition(run, name))
    with closing(run.portions(RELATIONS[name], words)) as portions:
        for rows in portions:
            yield before + _definition(run, name, f"({rows})") + after


def group_calls_of(run: Run, calls: str) -> str:
    """`model.group_calls`, with at least the rows of the groups among `calls`.

    They have no time, so a window or a part finds its own by the numbers of their groups.
    """
    if (run.since_ns, run.until_ns, run.after_ns, run.through_ns) == (None,) * 4:
        return _definition(run, "group_calls")
    numbers = f"""SELECT min("group"), max("group") FROM {calls} WHERE kind = 'group'"""
    least, most = (column[0].as_py() or 0 for column in run.sql(expand(run, numbers)).columns)
    return _definition(run, "group_calls", run.between("group_calls", least, most))


def own_group_calls(run: Run) -> str:
    """The same, with only the rows of the groups that end in a window or a part."""
    edges = run.since_ns, run.until_ns, run.after_ns, run.through_ns
    if edges == (None,) * 4 or not run.row_count("group_calls"):
        return "model.group_calls"
    return f"""(FROM {group_calls_of(run, "model.calls")}
                SEMI JOIN (FROM model.calls WHERE kind = 'group') USING (source, "group"))"""


def _definition(run: Run, name: str, rows: str | None = None) -> str:
    table, columns = _DEFINED[name]
    if "{rank}" in columns:
        columns = columns.replace("{rank}", rank_sql(run))
    if "{status}" in columns:
        columns = columns.replace("{status}", status_sql(run))
    where = ""
    if name == "pending" and run.until_ns is not None:  # The store leaves state tables whole.
        where = f"WHERE coalesce(start_ns <= {run.until_ns:d}, true)"
    if name == "pending" and run.through_ns is not None:  # Like unfinished rows: the last part's.
        where = "WHERE false"
    return f"(SELECT {columns}, hash(source) AS source_key FROM {rows or table} {where})"
