"""What each table holds of the operations in `$ops`. Every row has `op` and `attempt`."""

from rankscope.analysis.stats import FAILED_SQL
from rankscope.model.calls import BLOCKED_SQL
from rankscope.model.query import RANK_SQL, SOURCES_SQL

_CHOSEN = "op IN (SELECT unnest($ops::TEXT[]))"
_WORK_COLUMNS = f"op, source, {RANK_SQL} AS rank, step, start_ns, duration_ns, status"

_TIMED = f"""
    SELECT operations.*, attempt FROM operations JOIN sources USING (source) WHERE {_CHOSEN}
    ORDER BY duration_ns DESC NULLS LAST, start_ns, source, rank
"""

_COMPILED = f"""
    SELECT compiles.*, hash(hash(source, compile)) AS compile_key, attempt
    FROM compiles JOIN sources USING (source) WHERE {_CHOSEN} ORDER BY start_ns, source, compile
"""

_PLANNED = f"""
    SELECT op, attempt, participant AS rank, label, max(instructions) AS instructions
    FROM participants JOIN sources USING (source)
    WHERE {_CHOSEN} AND (participant IS NOT NULL OR label IS NOT NULL) GROUP BY ALL
    ORDER BY participant, label
"""

_OPEN = f"""
    SELECT op, attempt, {RANK_SQL} AS rank, source, what,
        coalesce(name, pending.kind) AS name, step, start_ns,
        heartbeat_ns - start_ns AS open_ns, state
    FROM pending JOIN {SOURCES_SQL} USING (source) WHERE {_CHOSEN}
    ORDER BY rank NULLS FIRST, source, start_ns, depth, "order", what, name
"""

# A row for each worker and step. One row of each operation has its `partners`: the members of
# the communicators on which it made a call that all must join.
_WORK = f"""
    WITH steps AS MATERIALIZED (
        SELECT op, source, rank, step, min(start_ns) AS start_ns,
            max(start_ns + duration_ns) AS end_ns,
            sum(waited_ns)::BIGINT AS collective_ns,
            count(*) FILTER (is_call) AS calls, sum(bytes)::BIGINT AS bytes,
            count(*) FILTER ({FAILED_SQL} OR status = 'unfinished') AS failed,
            count(*) FILTER (status = 'unfinished') AS unfinished,
            list(DISTINCT comm_id) FILTER (everyone) AS comm_ids
        FROM (
            SELECT {_WORK_COLUMNS}, true AS is_call, {BLOCKED_SQL} AS waited_ns, bytes, comm_id,
                collectives.kind NOT IN ('send', 'recv', 'copy', 'group') AS everyone
            FROM collectives JOIN {SOURCES_SQL} USING (source) WHERE {_CHOSEN}
            UNION ALL BY NAME
            SELECT {_WORK_COLUMNS}, false AS is_call
            FROM spans JOIN {SOURCES_SQL} USING (source) WHERE {_CHOSEN})
        GROUP BY op, source, rank, step),
    members AS (
        SELECT comm_id, attempt,
            unnest(list_concat(from_json(any_value(members), '["BIGINT"]'), list(rank))) AS member
        FROM communicators JOIN sources USING (source) GROUP BY comm_id, attempt),
    used AS (
        SELECT op, attempt, unnest(list_distinct(flatten(list(comm_ids)))) AS comm_id
        FROM steps JOIN sources USING (source) GROUP BY op, attempt),
    partners AS (
        SELECT op, attempt, list(DISTINCT member) AS partners
        FROM used JOIN members USING (comm_id, attempt) WHERE member IS NOT NULL GROUP BY ALL)
    SELECT steps.* EXCLUDE (comm_ids), host, attempt,
        CASE WHEN row_number() OVER (PARTITION BY op, attempt) = 1 THEN partners END AS partners
    FROM steps JOIN sources USING (source) LEFT JOIN partners USING (op, attempt)
    ORDER BY rank, source, step
"""

QUERIES = {
    "timed": _TIMED,
    "compiled": _COMPILED,
    "planned": _PLANNED,
    "open": _OPEN,
    "work": _WORK,
}
