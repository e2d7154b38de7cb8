"""Kills processes at random instructions, and holds what was stored against their own ledgers."""

import struct

from rankscope import open_run
from support.collecting import rankscope

# Each item's begin and end among the actions of a step of host_crashes.cc.
_ITEMS = {
    "operation": (0, 9),
    "outer": (1, 8),
    "broadcast": (2, 7),
    "inner": (3, 6),
    "barrier": (4, 5),
}
_ACTIONS = 10

_ROWS = """
    SELECT source, rank, split_part(name, ' ', 1) AS item, step, status,
        name IN ('outer', 'inner ' || step // 10) AS fits FROM spans
    UNION ALL SELECT source, rank, name, op::BIGINT, status, true FROM operations
    UNION ALL SELECT source, rank, kind, step, status,
        comm = ['lasting', 'brief'][rank + 1] AND comm_id = [1000000, step][rank + 1]::VARCHAR
        AND seq = [2 * step, 0][rank + 1] + IF(kind = 'barrier', 2, 1) FROM collectives"""
_STORED = f"""
    SELECT source, rank, item, count(*), count(DISTINCT step), max(step) + 1,
        count(*) FILTER (status = 'ok'), bool_and(coalesce(fits, false)),
        list(step) FILTER (status <> 'ok')
    FROM ({_ROWS}) GROUP BY ALL"""
_OPEN = """
    SELECT source, rank, split_part(name, ' ', 1), list(coalesce(step, op::BIGINT))
    FROM pending GROUP BY ALL"""


def kill_at_random(program, folder, seeds):
    """Gives the run's status, and what was wrong by seed."""
    script = """
        for seed; do
          RANKSCOPE_ROLE=$seed RANKSCOPE_ATTEMPT=$seed SEED=$seed LEDGER=$seed.ledger "$0" random
        done 2>errors"""
    done = rankscope("run", "--out", "run", "--", "sh", "-c", script, program, *seeds, cwd=folder)
    assert done.returncode == 137, done.stderr
    with open_run(folder / "run") as run:
        status = run.status()
        stored, pending = (
            {row[:3]: row[3:] for row in (tuple(r.values()) for r in run.sql(sql).to_pylist())}
            for sql in (_STORED, _OPEN)
        )
    sources = {int(source.role): source for source in status.sources}
    faults = {
        seed: list(_faults(sources[seed], folder / f"{seed}.ledger", stored, pending))
        if seed in sources
        else ["it never reported"]
        for seed in seeds
    }
    return status, {seed: found for seed, found in faults.items() if found}


def _faults(source, ledger, stored, pending):
    if (source.state, source.recorded) != ("died", source.stored):
        yield str(source)
    for rank, count in enumerate(struct.unpack("<Q56xQ56x", ledger.read_bytes())):
        for item, actions in _ITEMS.items():
            key = (source.source, rank, item)
            rows, distinct, steps, ok, fits, unfinished = stored.get(key, (0, 0, 0, 0, True, None))
            # An action that was under way may have taken effect or not.
            begun, ended = (
                {
                    (done + _ACTIONS - 1 - action) // _ACTIONS
                    for done in (count // 2, -(-count // 2))
                }
                for action in actions
            )
            still_open = list(range(ok, rows))
            if not (
                fits
                and rows == distinct == steps
                and rows in begun
                and ok in ended
                and (unfinished or []) == pending.get(key, ([],))[0] == still_open
            ):
                yield f"{key}: {begun=}, {ended=}, but {stored.get(key)}, {pending.get(key)}"
