"""One scan of `model.spans`, kept narrow, for the analyses that need it more than once."""

from __future__ import annotations

from rankscope.model.scratch import Scratch


def load_timed_spans(scratch: Scratch) -> str:
    """A table of the spans that have times, with `party`, a key for (source, rank)."""
    return scratch.scan(timed_sql("model.spans"))


def timed_sql(spans: str) -> str:
    """The same of a table that has these columns of `model.spans`, and more."""
    return f"""SELECT hash(source_key, rank::INTEGER) AS party, name, start_ns, duration_ns,
                   coalesce(try_cast(thread AS INTEGER), 0) AS thread,
                   coalesce(try_cast(depth AS SMALLINT), 0) AS depth, on_gpu
               FROM {spans} WHERE duration_ns >= 0 AND start_ns IS NOT NULL"""
