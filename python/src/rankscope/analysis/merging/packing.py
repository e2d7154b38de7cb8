"""Rows inside a digest: as compressed Arrow, which keeps their types and is a tenth of JSON."""

from __future__ import annotations

import pyarrow as pa


def pack(rows: pa.Table) -> bytes:
    """Empty if there are none."""
    if not rows.num_rows:
        return b""
    packed = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(packed, rows.schema, options=options) as writer:
        writer.write_table(rows.combine_chunks())
    return bytes(packed.getvalue())


def unpack(packed: bytes) -> pa.Table:
    rows = pa.ipc.open_stream(packed).read_all()
    rows.validate(full=True)
    return rows
