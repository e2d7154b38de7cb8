"""A collective's two bandwidths, as nccl-tests defines them."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

# The bus carries `scale * (n - shared) / n` bytes for each byte of the call, among n ranks.
BUS_TRAFFIC = {
    "all_reduce": (2.0, 1.0),
    "all_gather": (1.0, 1.0),
    "reduce_scatter": (1.0, 1.0),
    "all_to_all": (1.0, 1.0),
    "gather": (1.0, 1.0),
    "scatter": (1.0, 1.0),
    "broadcast": (1.0, 0.0),
    "reduce": (1.0, 0.0),
    "send": (1.0, 0.0),
    "recv": (1.0, 0.0),
    "copy": (1.0, 0.0),
    "group": (1.0, 0.0),
    "scan": (1.0, 0.0),
    "neighbor": (1.0, 0.0),
}
_DIGITS = 9  # One byte a second.


def _reals(values: pa.Array) -> npt.NDArray[np.float64]:
    """With NaN for null."""
    return np.asarray(values.cast(pa.float64(), safe=False))


def _column(values: npt.NDArray[np.float64]) -> pa.Array:
    return pa.array(values.round(_DIGITS), pa.float64(), mask=~np.isfinite(values))


def with_bandwidths(collectives: pa.RecordBatch) -> pa.RecordBatch:
    """Fills in both, in GB/s, for conformed rows. They are null where they would mean nothing.

    So a call that failed or did not finish has none: its bytes may not have moved.
    """
    columns = dict(zip(collectives.schema.names, collectives.columns, strict=True))
    kind, status = columns["kind"], columns["status"]
    known = pc.index_in(kind.dictionary, pa.array(BUS_TRAFFIC, pa.string())).take(kind.indices)
    scale, shared = (
        _reals(pa.array(factors, pa.float64()).take(known))
        for factors in zip(*BUS_TRAFFIC.values(), strict=True)
    )
    failed = pc.not_equal(status.dictionary, pa.scalar("ok", pa.string())).take(status.indices)
    ranks, duration_ns = _reals(columns["comm_size"]), _reals(columns["duration_ns"])
    timed = (duration_ns > 0) & (scale > 0) & (_reals(failed) != 1)
    with np.errstate(all="ignore"):
        algorithm = np.where(timed, _reals(columns["bytes"]) / duration_ns, np.nan)
        bus = algorithm * scale * np.where(shared == 0, 1, (ranks - 1) / ranks)
    columns["algbw_gb_per_s"], columns["busbw_gb_per_s"] = _column(algorithm), _column(bus)
    return pa.RecordBatch.from_pydict(columns)
