"""The metric families, and the cap on their series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from rankscope.analysis.metrics.counters import FIELDS
from rankscope.analysis.metrics.histograms import BOUNDS_NS, TIMED
from rankscope.analysis.metrics.readings import SAMPLED
from rankscope.analysis.metrics.totals import Totals, fresh_readings
from rankscope.analysis.why import STALLED_AFTER_NS, find_trouble
from rankscope.store.run import Run
from rankscope.store.status import SourceStatus, Status
from rankscope.views.terminal import format_ranks

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_SERIES = 10_000

_MAX_REASONS = 50
_BUCKETS = [*(repr(bound / 1e9) for bound in BOUNDS_NS.tolist()), "+Inf"]
_SUMS = (  # Of counters.csv: the kind, the field, and its metric.
    ("counter", "value", "counted_total", "A Counter, over all sources.", 1),
    ("wait", "calls", "waits_total", "Finished waits.", 1),
    ("wait", "total_ns", "wait_seconds_total", "Time in finished waits.", 1e-9),
    ("wait", "errors", "wait_errors_total", "Waits that failed.", 1),
)


@dataclass
class _Families:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def render(run: Run, totals: Totals | None, stalled_after_ns: int = STALLED_AFTER_NS) -> bytes:
    """Without `totals`, only the state of the sources is given."""
    status = run.status()
    silent, running = ([s for s in status.sources if s.state == x] for x in ("silent", "running"))
    trouble = find_trouble(run, stalled_after_ns)
    outcome = trouble.verdict if trouble else None
    families = [
        *_accounting(status),
        _single("stalled", "1 while the job is stalled.", outcome == "stalled"),
        _single("failed", "1 once the job has failed.", outcome == "failed"),
        _single("catching_up", "1 while a resumed folder is being added up.", totals is None),
    ]
    if totals is not None:
        families += [*_histograms(totals), *_counters(totals)]
    # Those above are bounded. These grow with the job, and take what room is left, in this order.
    families.append(_liveness([*silent, *running]))
    if totals is not None:
        families += _readings(run, totals)

    room, omitted = MAX_SERIES - 4, 0  # Four are kept: that count, the age, and `render_lost`.
    for family in families:
        omitted += max(0, len(family.samples) - room)
        del family.samples[room:]
        room -= len(family.samples)
    families.append(_single("omitted_series", "Series left out, past the limit.", omitted))
    return generate_latest(_Families([family for family in families if family.samples]))


def render_age(seconds: float) -> bytes:
    age = _single("answer_age_seconds", "How long ago this answer was made.", seconds)
    return generate_latest(_Families([age]))


def render_lost(share: float, age_s: float) -> bytes:
    families = [
        _single("lost_ratio", "The share of the job's recent time that `why` finds lost.", share),
        _single("lost_age_seconds", "How long ago the lost share was judged.", age_s),
    ]
    return generate_latest(_Families(families))


def _family(
    name: str, help: str, labels: Iterable[str], samples: Iterable[tuple[Iterable[str], float]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"rankscope_{name}", help, labels=list(labels))
    for values, value in samples:
        family.add_metric(list(values), value)
    return family


def _single(name: str, help: str, value: float) -> Metric:
    return _family(name, help, (), [((), value)])


def _accounting(status: Status) -> Iterator[Metric]:
    yield _single("recorded_rows_total", "Rows that sources recorded.", status.recorded)
    yield _single(
        "stored_rows_total", "Rows committed, expired ones too.", status.stored + status.expired
    )
    yield _single("expired_rows_total", "Rows deleted by --keep.", status.expired)
    # It is there from the start, so that the very first drop shows as an increase.
    yield _single("dropped_rows_total", "Rows that were dropped.", status.dropped)
    reasons = Counter(status.dropped_by_reason).most_common(_MAX_REASONS)
    yield _family(
        "dropped_rows_by_reason_total",
        "Rows that were dropped, by reason.",
        ["reason"],
        (([reason], count) for reason, count in reasons),
    )
    yield _single("unconfirmed_rows", "Rows recorded, and not yet stored.", status.unconfirmed)
    yield _single("elsewhere_rows", "Rows that another collector stored.", status.elsewhere)
    yield _single("rejected_messages_total", "Malformed messages.", status.rejected_messages)
    states = Counter(source.state for source in status.sources)
    yield _family(
        "sources",
        "Sources, by state.",
        ["state"],
        (([state], states[state]) for state in ("running", "closed", "died", "silent")),
    )


def _liveness(sources: list[SourceStatus]) -> Metric:
    return _family(
        "source_up",
        "1 for a running source, 0 for a silent one. Closed ones are left out.",
        ["source", "host", "role", "ranks"],
        (
            (
                [s.source, s.host or "", s.role or "", format_ranks(s.ranks) if s.ranks else ""],
                s.state == "running",
            )
            for s in sources
        ),
    )


def _histograms(totals: Totals) -> Iterator[Metric]:
    for table, timed in TIMED.items():
        found = totals.histograms[table]
        durations = HistogramMetricFamily(
            f"rankscope_{timed.noun}_duration_seconds",
            f"Durations in {table}.csv.",
            labels=timed.labels,
        )
        for labels, slot in found.slots.items():
            buckets = list(zip(_BUCKETS, found.counts[slot].cumsum().tolist(), strict=True))
            durations.add_metric(labels, buckets, found.total_ns[slot] / 1e9)
        yield durations
        yield _family(
            f"{timed.noun}_failures_total",
            f"Rows of {table}.csv whose status is neither ok nor cancelled.",
            timed.labels,
            zip(found.slots, found.failures.tolist(), strict=False),
        )
        if timed.has_bytes:
            yield _family(
                f"{timed.noun}_bytes_total",
                f"Bytes in {table}.csv.",
                timed.labels,
                (
                    (labels, float(found.bytes[at]))
                    for labels, at in found.slots.items()
                    if found.sized[at]
                ),
            )


def _counters(totals: Totals) -> Iterator[Metric]:
    for wanted, field, metric, help, scale in _SUMS:
        samples = (
            ([name], sums[FIELDS.index(field)] * scale)
            for (kind, name), sums in totals.counters.items()
            if kind == wanted
        )
        yield _family(metric, help, ["name"], samples)


def _readings(run: Run, totals: Totals) -> Iterator[Metric]:
    for table, fresh in fresh_readings(run, totals).items():
        sampled = SAMPLED[table]
        for index, field in enumerate(sampled.fields):
            samples = (
                (device, value * field.scale)
                for device, values in fresh
                if (value := values[index]) is not None
            )
            yield _family(f"{table}_{field.metric}", field.help, sampled.labels, samples)
