"""GPU and NIC readings with each device counted once, however many series report it.

A series is one source's readings of one device or partition. For each field the best series is
used, and the others only for the times that no better one covers, as after a monitor's restart.
"""

from __future__ import annotations

from rankscope.model.scratch import Scratch

_GPU = """
    SELECT series, device, tiebreak, source_key, scraped, partition, host, index, uuid, model,
        vendor, via, time_ns, util_pct, memory_used_bytes, memory_total_bytes, power_w, energy_j,
        temperature_c, throttle, throttled_ns, ecc_errors, xid
    FROM model.gpu_readings WHERE time_ns IS NOT NULL
"""
_NIC = """
    SELECT series, device, tiebreak, source_key, scraped, NULL::TEXT AS partition, host, interface,
        kind, physical, time_ns, rx_bytes_per_s, tx_bytes_per_s, link_bytes_per_s, fullness,
        time_ns - lag(time_ns) OVER (PARTITION BY series ORDER BY time_ns) AS interval_ns
    FROM model.link_readings WHERE time_ns IS NOT NULL
"""


def load_readings(scratch: Scratch) -> tuple[str, str]:
    """The tables of GPU and of NIC readings."""
    return scratch.table(_GPU), scratch.table(_NIC)


def once_sql(table: str, value: str, *, by_partition: bool = False, changes: bool = False) -> str:
    """A query for the rows that count, with `value`, an expression, as the column `value`.

    `by_partition` takes each partition for a device of its own. With `changes`, a row also has the
    series' `previous` value and the `elapsed_ns` since, and a series' first row is left out.
    So are values that no sensor gives: NaN, infinity and the like.
    """
    device = "device, partition" if by_partition else "device"
    lagged = (
        """, lag(value) OVER series AS previous, time_ns - lag(time_ns) OVER series AS elapsed_ns
        FROM valued WINDOW series AS (PARTITION BY series ORDER BY time_ns, value)
        QUALIFY previous IS NOT NULL"""
        if changes
        else "FROM valued"
    )
    middle = "time_ns - elapsed_ns // 2" if changes else "time_ns"
    return f"""
        WITH valued AS NOT MATERIALIZED (
            SELECT *, {value} AS value FROM {table} WHERE abs(value) < 1e18),
        ranked AS MATERIALIZED (
            SELECT series, hash({device}) AS shared, min(time_ns) AS since, max(time_ns) AS until,
                row_number() OVER (
                    PARTITION BY {device}
                    ORDER BY partition IS NULL DESC, scraped, count(*) DESC, tiebreak) AS preference
            FROM valued GROUP BY series, device, partition, scraped, tiebreak),
        covered AS (
            SELECT worse.series AS covered_series, better.since, better.until
            FROM ranked AS worse JOIN ranked AS better
            ON worse.shared = better.shared AND better.preference < worse.preference)
        SELECT * FROM (SELECT * {lagged}) ANTI JOIN covered
        ON series = covered_series AND {middle} BETWEEN since AND until
    """


# No powered card draws nothing: a zero is an unsupported sensor, or a partition without one.
POWER_SQL = "nullif(power_w, 0)"
