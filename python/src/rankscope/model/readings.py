"""GPU and NIC readings with each device counted once, however many series report it.

A series is one source's readings of one device or partition. For each field the best series is
used, and the others only for the times that no better one covers, as after a monitor's restart.
"""

from __future__ import annotations

from collections.abc import Collection

from rankscope.model.query import records
from rankscope.model.scratch import Scratch

# A field that is absent for this many of its usual intervals has stopped. One late sample has not.
GAP_INTERVALS = 5
# Headers and pauses keep a full link a few percent under its stated speed.
SATURATED = 0.9
# An exporter may repeat a value for this long, however often it is asked.
_REFRESH_NS = 30 * 10**9
# Readings that lie further apart say nothing of any one moment between them.
_LONGEST_INTERVAL_NS = 4 * _REFRESH_NS

# A counter that fell was reset, and has counted from zero since. A slight fall is only a glitch.
_RESET_BELOW = 0.9
RISE_SQL = f"""CASE WHEN value >= previous THEN value - previous
                    WHEN value < {_RESET_BELOW} * previous THEN value ELSE 0 END"""
THROTTLED_SQL = "(throttle <> 'none')::INT"
# No powered card draws nothing: a zero is an unsupported sensor, or a partition without one.
POWER_SQL = "nullif(power_w, 0)"

# No sensor gives NaN, infinity and the like.
SENSIBLE_SQL = "abs(value) < 1e18"
# The end of a query of `valued`, which makes each row the interval since its series' previous one.
LAGGED_SQL = """
    , lag(value) OVER series AS previous, time_ns - lag(time_ns) OVER series AS elapsed_ns
    FROM valued WINDOW series AS (PARTITION BY series ORDER BY time_ns, value)
    QUALIFY previous IS NOT NULL"""
MIDDLE_SQL = "time_ns - elapsed_ns // 2"

_GPU = """
    SELECT series, device, tiebreak, source_key, scraped, partition, host, index, uuid, model,
        vendor, via, time_ns, util_pct, memory_used_bytes, memory_total_bytes, power_w, energy_j,
        temperature_c, sm_clock_mhz, throttle, throttled_ns, ecc_errors, xid
    FROM model.gpu_readings WHERE time_ns IS NOT NULL
"""
_NIC = """
    SELECT series, device, tiebreak, source_key, scraped, NULL::TEXT AS partition, host, interface,
        kind, physical, time_ns, rx_bytes_per_s, tx_bytes_per_s, link_bytes_per_s, fullness,
        time_ns - lag(time_ns) OVER (PARTITION BY series ORDER BY time_ns) AS interval_ns
    FROM model.link_readings WHERE time_ns IS NOT NULL
"""


def rise(previous: float, value: float) -> float:
    """As `RISE_SQL`."""
    return value - previous if value >= previous else value * (value < _RESET_BELOW * previous)


def load_readings(scratch: Scratch) -> tuple[str, str]:
    """The tables of GPU and of NIC readings."""
    return scratch.table(_GPU), scratch.table(_NIC)


def load_cards(scratch: Scratch, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The readings of the cards that have these UUIDs or partitions, and each name's `device`."""
    cards = {
        row["name"]: row["device"]
        for row in records(
            scratch.run,
            """SELECT DISTINCT unnest([uuid, partition]) AS name, device
               FROM (SELECT DISTINCT uuid, partition, device FROM model.gpu_readings)
               ORDER BY name, device""",
        )
        if row["name"] in names
    }
    query = f"{_GPU} AND device IN (SELECT unnest($cards::TEXT[]))"
    return scratch.table(query, {"cards": list(cards.values())}), cards


def load_links(scratch: Scratch, hosts: Collection[str]) -> str:
    """The readings of these hosts' interfaces."""
    query = f"{_NIC} AND host IN (SELECT unnest($hosts::TEXT[]))"
    return scratch.table(query, {"hosts": list(hosts)})


def once_sql(table: str, value: str, *, by_partition: bool = False, changes: bool = False) -> str:
    """A query for the rows that count, with `value`, an expression, as the column `value`.

    `by_partition` takes each partition for a device of its own. With `changes`, a row also has the
    series' `previous` value and the `elapsed_ns` since, and a series' first row is left out.
    So are values that no sensor gives: NaN, infinity and the like.
    """
    device = "device, partition" if by_partition else "device"
    lagged, middle = (LAGGED_SQL, MIDDLE_SQL) if changes else ("FROM valued", "time_ns")
    return f"""
        WITH valued AS NOT MATERIALIZED (
            SELECT *, {value} AS value FROM {table} WHERE {SENSIBLE_SQL}),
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


def intervals_sql(table: str, value: str) -> str:
    """As `once_sql` with `changes`, but without the gaps in which nothing was read."""
    return f"""
        FROM ({once_sql(table, value, changes=True)})
        QUALIFY elapsed_ns <= {GAP_INTERVALS} * quantile_disc(elapsed_ns, 0.5) OVER (
            PARTITION BY series)"""


def throttling_sql(gpu: str) -> str:
    """Each card's intervals, by the `measure` of its counter and by that of its samples.

    `held` is the share of the interval in which it was throttled, and `weight` the share that
    no other row covers. Only a series' own rise counts, since each counter has a zero of its own.
    """
    shared = "device, source_key, nullif(throttle, 'none') AS reasons, sm_clock_mhz"
    brief = f"elapsed_ns BETWEEN 1 AND {_LONGEST_INTERVAL_NS}"
    # What an exporter shows at one go, the card did since its last refresh. A counter adds up the
    # reasons, and so can rise faster than time.
    return f"""(
        SELECT {shared}, 'counter' AS measure, time_ns - length_ns AS from_ns, time_ns AS to_ns,
            least(1, rise / length_ns) AS held, elapsed_ns / length_ns AS weight
        FROM (SELECT *, {RISE_SQL} AS rise,
                  greatest(elapsed_ns, if(scraped, least(rise, {_REFRESH_NS}), 0)) AS length_ns
              FROM ({intervals_sql(gpu, "throttled_ns")}) WHERE {brief})
        UNION ALL
        SELECT {shared}, 'samples', time_ns - elapsed_ns, time_ns, (value + previous) / 2, 1
        FROM ({intervals_sql(gpu, THROTTLED_SQL)}) WHERE {brief})"""


def saturation_sql(nic: str) -> str:
    """Each physical link's intervals, with `held` and `weight` as in `throttling_sql`."""
    return f"""(
        SELECT host, interface, source_key, time_ns - elapsed_ns AS from_ns, time_ns AS to_ns,
            (value >= {SATURATED})::DOUBLE AS held, 1::DOUBLE AS weight
        FROM ({intervals_sql(nic, "fullness")})
        WHERE elapsed_ns BETWEEN 1 AND {_LONGEST_INTERVAL_NS})"""
