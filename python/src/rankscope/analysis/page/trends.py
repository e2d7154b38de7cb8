"""GPU power and NIC rates over time: a line for each device, or of many, their mean and range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from rankscope.analysis.merging.packing import pack
from rankscope.analysis.page.axis import Axis
from rankscope.analysis.page.folding import Folded
from rankscope.model.query import records, select
from rankscope.model.readings import POWER_SQL, load_readings, once_sql
from rankscope.model.scratch import Scratch
from rankscope.store.run import Run

_LINES = 4
_DEVICE_CELLS, _LEAST_CELLS, _MOST_CELLS = 16_384, 4, 256  # Of a part's digest.

_CARD, _LINK = "device, host, index, uuid, scraped", "device, host, interface, physical"
SERIES = {"power": _CARD, "rx": _LINK, "tx": _LINK}  # With the columns that say whose a value is.

# The bucket's mean time since the axis's start, and its value.
Points = list[tuple[int, float]]


@dataclass(frozen=True)
class Line:
    host: str | None
    device: str | None
    points: Points


@dataclass(frozen=True)
class Trend:
    """`mean`, `low` and `high` are over all devices, and empty if every one has its own line."""

    axis: Axis
    devices: int
    lines: list[Line]
    mean: Points
    low: Points
    high: Points


def series_of(scratch: Scratch) -> dict[str, str]:
    """For each of `SERIES`, a query of its `value` by `time_ns`."""
    gpu, nic = load_readings(scratch)
    ways = {way: once_sql(nic, f"{way}_bytes_per_s") for way in ("rx", "tx")}
    return {"power": once_sql(gpu, POWER_SQL), **ways}


def digest_series(run: Run, name: str, rows: str, first_ns: int, last_ns: int) -> bytes:
    """Each device's mean in each cell of the part. All have the same cells."""
    [found] = records(run, f"SELECT count(DISTINCT device) AS devices FROM ({rows})")
    cells = max(_LEAST_CELLS, min(_DEVICE_CELLS // max(found["devices"], 1), _MOST_CELLS))
    query = f"""
        SELECT {SERIES[name]}, time_ns - (time_ns - $first) % $cell + $cell // 2 AS time_ns,
            avg(value) AS value, count(*) AS readings
        FROM ({rows}) GROUP BY ALL ORDER BY ALL"""
    return pack(select(run, query, {"first": first_ns, "cell": (last_ns - first_ns) // cells + 1}))


def merged_series(run: Run, name: str, axis: Axis) -> Folded:
    query = f"""
        SELECT {SERIES[name]},
            $start + (sum((time_ns - $start)::HUGEINT * readings) // sum(readings))::BIGINT
                AS time_ns,
            sum(value * readings) / sum(readings) AS value, sum(readings)::BIGINT AS readings
        FROM {{rows}} GROUP BY {SERIES[name]}, (time_ns - $start) // $bucket"""
    return Folded(run, query, {"start": axis.start_ns, "bucket": axis.bucket_ns})


def gpu_power(
    run: Run, series: str, axis: Axis, end_ns: int, uuids: Collection[str], repeats: Collection[str]
) -> Trend | None:
    """The cards in `uuids` keep a line of their own, however many there are in all.

    Those in `repeats` are left out: they are other cards' readings under another id.
    """
    rows = f"""SELECT device, time_ns, value, uuid AS wanted, first_value(host) OVER card AS host,
                   first_value(coalesce(index::TEXT, uuid)) OVER card AS label
               FROM ({series})
               WHERE NOT coalesce(scraped AND list_contains($repeats::TEXT[], uuid), false)
               WINDOW card AS (PARTITION BY device ORDER BY scraped, host, index)"""
    return _trend(run, rows, axis, end_ns, uuids, 2 * _LINES, repeats=list(repeats))


def nic_rate(
    run: Run, series: str, axis: Axis, end_ns: int, hosts: Collection[str]
) -> Trend | None:
    """Loopback, bonds and bridges are shown only if there is no other."""
    rows = f"""SELECT *, interface AS label, host AS wanted,
                   NOT physical AS secondary
               FROM ({series})
               QUALIFY secondary = bool_and(secondary) OVER ()"""
    return _trend(run, rows, axis, end_ns, hosts, _LINES)


def _trend(
    run: Run,
    rows: str,
    axis: Axis,
    end_ns: int,
    wanted: Collection[str],
    most: int,
    **params: object,
) -> Trend | None:
    found = records(
        run,
        f"""
        WITH cells AS MATERIALIZED (
            SELECT device, (time_ns - $start) // $bucket AS bucket, min(host) AS host,
                min(label) AS label, bool_or(list_contains($wanted::TEXT[], wanted)) AS wanted,
                avg(time_ns - $start) AS at_ns, avg(value) AS value
            FROM ({rows}) WHERE time_ns BETWEEN $start AND $end GROUP BY 1, 2),
        devices AS (
            SELECT device, count(*) OVER () AS devices, coalesce(bool_or(wanted), false) AS chosen
            FROM cells GROUP BY device
            QUALIFY devices <= {most} OR chosen AND row_number() OVER (
                ORDER BY chosen DESC, sum(value) DESC, device) < {_LINES})
        SELECT false AS overall, host, label, bucket, at_ns, value, value AS low, value AS high,
            devices
        FROM cells JOIN devices USING (device)
        UNION ALL
        SELECT true, NULL, NULL, bucket, avg(at_ns), avg(value), min(value), max(value),
            (SELECT count(DISTINCT device) FROM cells)
        FROM cells GROUP BY bucket
        ORDER BY overall, host, label, bucket
        """,
        {
            "start": axis.start_ns,
            "end": end_ns,
            "bucket": axis.bucket_ns,
            "wanted": list(wanted),
            **params,
        },
    )
    if not found:
        return None
    devices = found[0]["devices"]
    lines: dict[tuple[str | None, str | None], Points] = defaultdict(list)
    band: dict[str, Points] = {"value": [], "low": [], "high": []}
    for row in found:
        if not row["overall"]:
            lines[row["host"], row["label"]].append((round(row["at_ns"]), round(row["value"], 1)))
        elif devices > most:
            for column, points in band.items():
                points.append((round(row["at_ns"]), round(row[column], 1)))
    return Trend(
        axis, devices, [Line(*key, points) for key, points in lines.items()], *band.values()
    )
