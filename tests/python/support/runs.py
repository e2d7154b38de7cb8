"""Run folders from plain rows, written by the real writer.

    write_run(tmp_path / "run", spans=[{"rank": 0, "name": "load", "duration_ns": 5}])

Each keyword is a table, as a list of dicts or an Arrow table. A dict without `source` belongs to
`source_of(rank)`. A source is a closed worker with the ranks of its rows, unless a dict in
`sources` (with fields of `Source`) says otherwise.
"""

from contextlib import contextmanager

import pyarrow as pa

from rankscope.store.columns import REPLACED
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter


def source_of(rank):
    return "c" * 16 if rank is None else f"{rank:016x}"


def fill(writer, *, sources=(), state="closed", **tables):
    ranks = {}
    for table, rows in tables.items():
        if isinstance(rows, pa.Table):
            keys = [key for key in ("source", "rank") if key in rows.column_names]
            owners = rows.group_by(keys).aggregate([]).to_pylist()
        else:
            unknown = {key for row in rows for key in row} - set(TABLES[table].column_names)
            assert not unknown, f"{table} has no columns {unknown}"
            rows = owners = [{"source": source_of(row.get("rank")), **row} for row in rows]
        for row in owners:
            ranks.setdefault(row["source"], set()).add(row.get("rank"))
        if table in REPLACED:
            writer.replace(table, {row["source"] for row in owners}, rows)
        else:
            writer.append(table, rows)

    given = {
        fields.get("source") or source_of(min(fields.get("ranks", []), default=None)): fields
        for fields in sources
    }
    for name in {**ranks, **given}:
        source = writer.source(name)
        seen = ranks.get(name, set()) - {None} | set(source.ranks)
        defaults = {"host": "node0", "role": "worker", "state": state, "ranks": sorted(seen)}
        for key, value in (defaults | given.get(name, {})).items():
            assert key in vars(source), f"a Source has no field {key}"
            setattr(source, key, value)
    writer.commit()


def write_run(path, **tables):
    """A finished run. Its `running` sources read as `silent`, as after a killed job."""
    with RunWriter(path, sync=False) as writer:
        fill(writer, **tables)
    return path


@contextmanager
def live_run(path, **tables):
    """A run whose collector is still there, with `running` sources. Yields the writer."""
    with RunWriter(path, sync=False) as writer:
        fill(writer, state="running", **tables)
        yield writer


def snapshot(folder):
    """Every file's content, to show that a folder was left alone."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
