"""The SQL that turns rows into slices, flows and counter values."""

from __future__ import annotations

from rankscope.model.relations import relation_of
from rankscope.store.schema import TABLES

# A device goes by the first eight digits of its UUID.
_STREAM = "concat_ws(' ', 'GPU', regexp_extract(device, '(MIG-)?[^-]{8}'), 'stream', stream)"
_THREAD = "concat_ws(' ', 'thread', thread)"
_NOT_ARGUMENTS = {"source", "rank", "name", "start_ns", "duration_ns", "thread", "depth", "order"}


def _slices(table: str, track: str, name: str, depth: str = "0") -> str:
    """`depth` orders slices that have the same extent. The other columns become arguments."""
    arguments = " || ".join(
        f"""coalesce(',"{column.name}":' || to_json("{column.name}")::VARCHAR, '')"""
        if column.type == "text"
        # As text where a double, which is all that JSON promises, would round it.
        else f"""CASE WHEN "{column.name}" IS NULL THEN ''
            WHEN abs("{column.name}"::DOUBLE) < 9e15 THEN ',"{column.name}":' || "{column.name}"
            ELSE ',"{column.name}":"' || "{column.name}" || '"' END"""
        for column in TABLES[table].columns
        if column.name not in _NOT_ARGUMENTS
    )
    ended = (
        "NULL::BIGINT AS duration_ns, true"
        if table == "pending"
        else ("duration_ns, coalesce(status = 'unfinished', false)")
    )
    rows, opened = relation_of(table), "start_ns"
    if table == "collectives":  # Its arguments say only what was measured.
        rows = f"(SELECT * REPLACE (if(blocked_seen, blocked_ns, NULL) AS blocked_ns) FROM {rows})"
        opened = "opened_ns"
    return f"""
        SELECT source, rank, op, '{table}' AS category, {track} AS track,
            coalesce({name}, '(no name)') AS name, {depth} AS depth, start_ns,
            {opened} AS opened_ns, {ended} AS is_open, substr({arguments}, 2) AS arguments
        FROM {rows} WHERE ($op::VARCHAR IS NULL OR op = $op)"""


# A source that has ended has what it left open as `unfinished` rows.
_STILL_OPEN = " AND source IN (SELECT source FROM model.processes WHERE unended)"

SLICES = "CREATE OR REPLACE TABLE trace_slices AS " + " UNION ALL ".join(
    (
        _slices("spans", f"CASE WHEN on_gpu THEN {_STREAM} ELSE {_THREAD} END", "name", "depth"),
        _slices("operations", "'operations'", "name"),
        _slices("compiles", "'compiles'", "name", "-1"),
        _slices("passes", "'compiles'", "name", "position"),
        _slices(
            "collectives",
            f"CASE WHEN on_gpu THEN {_STREAM} ELSE 'collectives' END",
            "kind",
            "1000",
        ),
        _slices(
            "pending",
            f"""CASE WHEN stream IS NOT NULL THEN {_STREAM} WHEN what = 'call' THEN 'collectives'
                WHEN what = 'operation' THEN 'operations'
                WHEN what IN ('compile', 'pass') THEN 'compiles' ELSE {_THREAD} END""",
            "coalesce(CASE WHEN what = 'call' THEN kind END, name)",
            "depth",
        )
        + _STILL_OPEN,
    )
)

# Rows go on arriving after the last heartbeat, so some of what it calls open has a row by now.
FORGET_FINISHED = """
DELETE FROM trace_slices p USING trace_slices f
WHERE p.category = 'pending' AND f.category <> 'pending' AND p.source = f.source
    AND p.opened_ns = f.opened_ns AND f.name IN (p.name, 'group')
"""

_GPU = "concat_ws(' ', 'GPU', coalesce(\"index\"::VARCHAR, uuid), \"partition\")"
_GPU_FIELDS = "util_pct, memory_used_bytes, power_w, temperature_c, sm_clock_mhz"

VALUES = f"""
CREATE OR REPLACE TABLE trace_values AS FROM (
    SELECT source, rank, time_ns,
        concat_ws(' ', name, device, CASE WHEN kind = 'wait' THEN 'total_ns' END) AS name,
        CASE WHEN kind = 'wait' THEN total_ns ELSE value END AS value
    FROM model.counters
    UNION ALL SELECT source, NULL, time_ns, {_GPU} || ' ' || field, reading
    FROM (SELECT source, time_ns, "index", uuid, "partition", COLUMNS(
            '^({_GPU_FIELDS.replace(", ", "|")})$')::DOUBLE FROM model.gpu_readings)
        UNPIVOT (reading FOR field IN ({_GPU_FIELDS}))
    UNION ALL SELECT source, NULL, time_ns, concat_ws(' ', interface, field), reading
    FROM (SELECT source, time_ns, interface, rx_bytes_per_s, tx_bytes_per_s
          FROM model.link_readings)
        UNPIVOT (reading FOR field IN (rx_bytes_per_s, tx_bytes_per_s))
) WHERE isfinite(value) AND time_ns IS NOT NULL
"""

OWNERS = """
SELECT DISTINCT source, rank FROM (
    SELECT source, rank FROM trace_slices WHERE start_ns IS NOT NULL
    UNION ALL SELECT source, rank FROM trace_values)
"""

_OWNED = "JOIN trace_owners o ON o.source = t.source AND o.rank IS NOT DISTINCT FROM t.rank"

# An arrow goes from an operation's first compile to its first work in each process after that.
FLOWS = f"""
CREATE OR REPLACE TABLE trace_flows AS
WITH placed AS NOT MATERIALIZED (
    SELECT t.rowid AS id, op, category, pid, start_ns - offset_ns AS start_ns, duration_ns
    FROM trace_slices t {_OWNED} WHERE op IS NOT NULL AND start_ns IS NOT NULL
), compiled AS (
    FROM placed WHERE category = 'compiles'
    QUALIFY row_number() OVER (PARTITION BY op ORDER BY start_ns, id) = 1
), arrows AS (
    SELECT c.id AS tail, arg_min(p.id, (p.start_ns, -coalesce(p.duration_ns, 0))) AS head
    FROM placed p JOIN compiled c ON p.op = c.op
    WHERE p.category IN ('spans', 'collectives')
        AND p.start_ns >= c.start_ns + if(p.pid = c.pid, coalesce(c.duration_ns, 0), 0)
    GROUP BY c.id, p.pid
)
SELECT tail AS id, list(head) AS arrows FROM arrows GROUP BY tail
UNION ALL SELECT head, [head] FROM arrows
"""

# What was open lasts until its source was last heard. `length_ns` is null where it is unknown.
ORDERED_SLICES = f"""
SELECT pid, track, start_ns - offset_ns AS start_ns,
    CASE WHEN duration_ns >= 0 THEN duration_ns
        WHEN is_open AND heard_ns >= start_ns THEN heard_ns - start_ns END AS length_ns,
    '"name":' || to_json(name)::VARCHAR || ',"cat":"' || category || '","args":{{' || arguments
        || '}}' AS fields,
    f.id, arrows
FROM trace_slices t {_OWNED} LEFT JOIN trace_flows f ON f.id = t.rowid
WHERE start_ns IS NOT NULL
ORDER BY pid, track, t.start_ns - offset_ns, length_ns DESC NULLS LAST, depth
"""

ORDERED_VALUES = f"""
SELECT pid, time_ns - offset_ns AS time_ns,
    '"name":' || to_json(name)::VARCHAR || ',"args":{{"value":' || value || '}}' AS fields
FROM trace_values t {_OWNED} ORDER BY pid, name, t.time_ns
"""

SLICE_EXTENT = """
SELECT count(*) AS rows, count(start_ns) AS placed, min(start_ns) AS first_ns,
    max(start_ns + coalesce(duration_ns, 0)) AS last_ns
FROM trace_slices
"""

ORIGIN = f"""
SELECT min(time_ns) AS origin_ns FROM (
    SELECT start_ns - offset_ns AS time_ns FROM trace_slices t {_OWNED}
    UNION ALL SELECT time_ns - offset_ns FROM trace_values t {_OWNED})
"""

# Keeps the values from the time in which the selected slices happened.
NARROW_VALUES = """
DELETE FROM trace_values v USING trace_shifts s, (
    SELECT min(start_ns - offset_ns) AS first_ns,
        max(start_ns - offset_ns + coalesce(duration_ns, 0)) AS last_ns
    FROM trace_slices JOIN trace_shifts USING (source))
WHERE v.source = s.source AND v.time_ns - s.offset_ns NOT BETWEEN first_ns AND last_ns
"""
