"""What each relation holds of the operations in `$ops`. Every row has `op` and `attempt`."""

from rankscope.model.calls import with_waits
from rankscope.model.kinds import FAILED_SQL

_CHOSEN = "op IN (SELECT unnest($ops::TEXT[]))"
_WORK_COLUMNS = "op, source, rank, step, start_ns, duration_ns, status"

_TIMED = f"""
    SELECT own.*, attempt FROM model.operations AS own JOIN model.processes USING (source)
    WHERE {_CHOSEN}
    ORDER BY duration_ns DESC NULLS LAST, start_ns, source, rank
"""

_COMPILED = f"""
    SELECT own.*, attempt FROM model.compiles AS own JOIN model.processes USING (source)
    WHERE {_CHOSEN} ORDER BY start_ns, source, compile
"""

_PLANNED = f"""
    SELECT op, attempt, participant AS rank, label, max(instructions) AS instructions
    FROM model.participants JOIN model.processes USING (source)
    WHERE {_CHOSEN} AND (participant IS NOT NULL OR label IS NOT NULL) GROUP BY ALL
    ORDER BY participant, label
"""

_OPEN = f"""
    SELECT op, attempt, rank, source, what,
        coalesce(name, pending.kind) AS name, step, start_ns,
        heartbeat_ns - start_ns AS open_ns, state
    FROM model.pending AS pending JOIN model.processes USING (source) WHERE {_CHOSEN}
    ORDER BY rank NULLS FIRST, source, start_ns, depth, "order", what, name
"""

# A row for each worker and step. One row of each operation has its `partners`: the members of
# the communicators on which it made a call that all must join.
_WORK = f"""
    WITH chosen AS MATERIALIZED (
        SELECT {_WORK_COLUMNS}, source_key, blocked_ns, bytes, comm_id, joined_by_all
        FROM model.calls WHERE {_CHOSEN}),
    steps AS MATERIALIZED (
        SELECT op, source, rank, step, min(start_ns) AS start_ns,
            max(start_ns + duration_ns) AS end_ns,
            sum(waited_ns)::BIGINT AS collective_ns,
            count(*) FILTER (is_call) AS calls, sum(bytes)::BIGINT AS bytes,
            count(*) FILTER ({FAILED_SQL} OR status = 'unfinished') AS failed,
            count(*) FILTER (status = 'unfinished') AS unfinished,
            list(DISTINCT comm_id) FILTER (joined_by_all) AS comm_ids
        FROM (
            SELECT *, true AS is_call FROM {with_waits("chosen")}
            UNION ALL BY NAME
            SELECT {_WORK_COLUMNS}, false AS is_call FROM model.spans WHERE {_CHOSEN})
        GROUP BY op, source, rank, step),
    members AS (
        SELECT comm_id, attempt,
            unnest(list_concat(from_json(any_value(members), '["BIGINT"]'), list(rank))) AS member
        FROM model.communicators JOIN model.processes USING (source) GROUP BY comm_id, attempt),
    used AS (
        SELECT op, attempt, unnest(list_distinct(flatten(list(comm_ids)))) AS comm_id
        FROM steps JOIN model.processes USING (source) GROUP BY op, attempt),
    partners AS (
        SELECT op, attempt, list(DISTINCT member) AS partners
        FROM used JOIN members USING (comm_id, attempt) WHERE member IS NOT NULL GROUP BY ALL)
    SELECT steps.* EXCLUDE (comm_ids), host, attempt,
        CASE WHEN row_number() OVER (PARTITION BY op, attempt) = 1 THEN partners END AS partners
    FROM steps JOIN model.processes USING (source) LEFT JOIN partners USING (op, attempt)
    ORDER BY rank, source, step
"""

# From the first start to the last end of its own rows and its compiles. `ended` is true if it was
# timed, and nothing of it is open.
EXTENT = f"""
    SELECT min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns,
        bool_or(own) AND bool_and(start_ns + duration_ns IS NOT NULL) AS ended
    FROM (SELECT true AS own, start_ns, duration_ns FROM model.operations WHERE {_CHOSEN}
          UNION ALL SELECT false, start_ns, duration_ns FROM model.compiles WHERE {_CHOSEN}
          UNION ALL SELECT false, start_ns, NULL FROM model.pending WHERE {_CHOSEN})
"""

QUERIES = {
    "timed": _TIMED,
    "compiled": _COMPILED,
    "planned": _PLANNED,
    "open": _OPEN,
    "work": _WORK,
}
