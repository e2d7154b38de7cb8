"""A collective's two bandwidths, as nccl-tests defines them."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

# The bus carries `scale * (n - shared) / n` bytes for each byte of the call, among n ranks.
_BUS_TRAFFIC = {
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
}
_DIGITS = 9  # One byte a second.


def _real(values: pa.Array) -> pa.Array:
    return values.cast(pa.float64(), safe=False)


def bandwidths(
    kind: pa.DictionaryArray, comm_size: pa.Array, size: pa.Array, duration_ns: pa.Array
) -> tuple[pa.Array, pa.Array]:
    """Algorithm and bus bandwidth in GB/s. Null where either is unknown or means nothing."""
    traffic = [_BUS_TRAFFIC.get(name, (None, None)) for name in kind.dictionary.to_pylist()]
    scale, shared = (
        pa.array([pair[i] for pair in traffic], pa.float64()).take(kind.indices) for i in (0, 1)
    )
    timed = pc.and_(pc.greater(duration_ns, 0), pc.is_valid(scale))
    algorithm = pc.divide(_real(size), pc.if_else(timed, _real(duration_ns), None))
    ranks = pc.if_else(pc.greater(comm_size, 0), _real(comm_size), None)
    share = pc.if_else(pc.equal(shared, 0.0), 1.0, pc.divide(pc.subtract(ranks, 1.0), ranks))
    bus = pc.multiply(algorithm, pc.multiply(scale, share))
    return pc.round(algorithm, _DIGITS), pc.round(bus, _DIGITS)
