"""One scan of `model.spans`, kept narrow, for the analyses that need it more than once."""

from __future__ import annotations

from rankscope.model.scratch import Scratch


def load_timed_spans(scratch: Scratch, rows: str = "model.spans") -> str:
    """A table of the spans that have times, with `party`, a key for (source, rank).

    A caller that has parsed the files already may give `rows` with the same columns.
    """
    load = scratch.scan if rows == "model.spans" else scratch.table
    return load(
        f"""SELECT hash(source_key, rank::INTEGER) AS party, name, start_ns, duration_ns,
                   coalesce(try_cast(thread AS INTEGER), 0) AS thread,
                   coalesce(try_cast(depth AS SMALLINT), 0) AS depth, on_gpu
            FROM {rows} WHERE duration_ns >= 0 AND start_ns IS NOT NULL"""
    )
