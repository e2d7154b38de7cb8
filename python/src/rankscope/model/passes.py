"""Matches the rows of many compiles by their place in the pipeline.

A place is the chain, from the top, of each pass's name and its occurrence among the siblings of
that name. So two runs of `cse` stay apart, and a pass that only some compiles have moves no other.
"""

from __future__ import annotations

from collections.abc import Sequence

from rankscope.model.scratch import Scratch

PASS_COLUMNS = (
    "compile_key, position, parent, name, kind, runs, duration_ns, self_ns, summed_ns, status"
)

# Far deeper than any pipeline. It ends the walk of rows whose parents form a ring.
_MAX_DEPTH = 256

# Most compiles share their tree with many others, so each distinct shape is walked only once.
_PLACED = f"""
    WITH RECURSIVE
    shapes AS (
        SELECT compile_key, sum(hash(hash(position, parent, name))) AS shape
        FROM {{rows}} GROUP BY compile_key),
    nodes AS MATERIALIZED (
        SELECT shape, position, parent, name,
            row_number() OVER (PARTITION BY shape, parent, name ORDER BY position) AS occurrence,
            row_number() OVER (PARTITION BY shape, parent ORDER BY position) AS sibling
        FROM {{rows}}
        JOIN (SELECT shape, min(compile_key) AS compile_key FROM shapes GROUP BY shape)
        USING (compile_key)),
    tree AS (
        SELECT shape, position, occurrence, sibling, 0 AS depth, NULL::UBIGINT AS parent_place,
            hash(hash(name, occurrence)) AS place
        FROM nodes ANTI JOIN (SELECT shape, position AS parent FROM nodes) USING (shape, parent)
        UNION ALL
        SELECT nodes.shape, nodes.position, nodes.occurrence, nodes.sibling, depth + 1, place,
            hash(hash(place, name, nodes.occurrence))
        FROM tree JOIN nodes ON nodes.shape = tree.shape AND nodes.parent = tree.position
        WHERE depth < {_MAX_DEPTH})
    SELECT * EXCLUDE (shape) FROM {{rows}} JOIN shapes USING (compile_key)
    JOIN tree USING (shape, position)
"""


def placed_passes(scratch: Scratch, ops: Sequence[str] | None = None) -> str:
    """A table of the passes' rows, or of those of some operations, as `with_places` gives them."""
    chosen = "" if ops is None else "WHERE op IN (SELECT unnest($ops::TEXT[]))"
    query = f"SELECT {PASS_COLUMNS}, ir_hash FROM model.passes {chosen}"
    return with_places(scratch, scratch.table(query, None if ops is None else {"ops": list(ops)}))


def with_places(scratch: Scratch, rows: str) -> str:
    """A table of these rows of whole compiles, with their places.

    Its further columns: `place`, `parent_place`, `depth`, `occurrence` (from 1) and `sibling` (the
    order under the parent). A row whose parent was dropped stands at the top.
    """
    return scratch.table(_PLACED.format(rows=rows))
