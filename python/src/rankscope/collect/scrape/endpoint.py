"""Turns one endpoint's replies and failures into submissions, remembering what it sent before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from rankscope.collect.scrape.exporter import Device, Exporter
from rankscope.collect.scrape.exposition import Exposition, ScrapeError, Series
from rankscope.collect.scrape.fields import MAX_FIELD_SERIES, Fields, FieldSeries, field_series
from rankscope.collect.scrape.readings import Reading, read_devices, usable
from rankscope.collect.scrape.target import EXPORTERS, Target
from rankscope.collect.submission import Submission
from rankscope.store.schema import TABLES

_TYPES = {"text": pa.string(), "int": pa.int64(), "float": pa.float64()}
_MAX_NAMED = 8  # Devices or metrics in one note.
_MAX_REMEMBERED_DEVICES = 10_000

_Located = list[tuple[Series, Device | None]]
_Row = Mapping[str, object]


class Endpoint:
    """Unless its URL names the exporter, each reply is read as whichever its metrics belong to.

    So no failure, and no earlier reply, can fix the wrong parser on an endpoint.
    """

    def __init__(self, target: Target, fields: Fields) -> None:
        self.target = target
        self.has_answered = False
        self._fields = fields
        self._exporters = [
            kind() for name, kind in EXPORTERS.items() if target.exporter in (None, name)
        ]
        self._host = target.host
        self._columns_seen: dict[Device, set[str]] = {}
        self._field_values: dict[FieldSeries, float | None] = {}
        self._failures = 0
        self._last_failure = ""

    def new_reply(self) -> Exposition:
        return Exposition(self._wants)

    def waiting(self) -> Submission:
        return self._submission({}, {self.target.url: "no answer yet"}, answered=False)

    def failed(self, reason: str) -> Submission:
        self._failures += 1
        self._last_failure = reason
        return self._submission({}, {self.target.url: reason}, answered=False)

    def answered(self, reply: Exposition, time_ns: int) -> Submission:
        """Raises `ScrapeError` if the reply is not from such an exporter."""
        gpus: list[_Row] = []
        readings: dict[Device, Reading] = {}
        values: dict[FieldSeries, float | None] = {}
        recognised = False
        unclaimed = reply.series
        for exporter in self._exporters:
            own = [series for series in unclaimed if exporter.owns(series)]
            unclaimed = [series for series in unclaimed if not exporter.owns(series)]
            recognised = recognised or bool(own)
            located = list(zip(own, exporter.devices(own, self.target.host), strict=True))
            found = read_devices(exporter, located)
            readings |= found
            gpus += [
                _gpu_row(exporter, device, reading, time_ns)
                for device, reading in found.items()
                if reading.values
            ]
            values |= self._read_fields(exporter, located, reply)
        for series in unclaimed:  # Such as the exporter's own process_cpu_seconds_total.
            if self._fields.wants(series.name):
                values[field_series(series, None, frozenset(), reply.counters)] = series.value
        if not recognised and not values:
            raise ScrapeError(self._not_an_exporter(reply))

        self.has_answered = True
        self._host = next((device.host for device in readings), self._host)
        notes = self._explain_gaps(readings) | self._explain_reply(reply, len(values))
        counters = self._changed_fields(values, time_ns)
        return self._submission({"gpu": gpus, "counters": counters}, notes, answered=True)

    def _wants(self, name: str) -> bool:
        return self._fields.wants(name) or any(one.wants(name) for one in self._exporters)

    def _not_an_exporter(self, reply: Exposition) -> str:
        if reply.is_markup:
            return "answered with HTML, not metrics; check the port and the path"
        names = " or ".join(exporter.name for exporter in self._exporters)
        advice = "check the prefix" if self.target.exporter else "check the port and the path"
        return f"the reply has no GPU metrics of {names}; {advice}"

    def _read_fields(
        self, exporter: Exporter, located: _Located, reply: Exposition
    ) -> dict[FieldSeries, float | None]:
        return {
            field_series(one, device, exporter.device_labels, reply.counters): usable(exporter, one)
            for one, device in located
            if self._fields.wants(one.name)
        }

    def _changed_fields(self, values: dict[FieldSeries, float | None], time_ns: int) -> list[_Row]:
        """A series that has gone gets one row with no value, so its last one does not live on."""
        before = self._field_values
        self._field_values = dict(list(values.items())[:MAX_FIELD_SERIES])
        return [
            {"time_ns": time_ns, **series._asdict(), "value": value}
            for series, value in (dict.fromkeys(before) | self._field_values).items()
            if value != before.get(series)
        ]

    def _explain_gaps(self, readings: Mapping[Device, Reading]) -> dict[str, str]:
        for device, reading in readings.items():
            if device in self._columns_seen or len(self._columns_seen) < _MAX_REMEMBERED_DEVICES:
                self._columns_seen.setdefault(device, set()).update(reading.values)
        gaps: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for device, columns in self._columns_seen.items():
            reading = readings.get(device) or Reading()
            stale = dict.fromkeys(sorted(columns - reading.values.keys()), "no longer reported")
            for column, why in (stale | reading.refused).items():
                gaps[column][why].append(_describe(device))
        return {
            column: "; ".join(f"GPU {_few(devices)}: {why}" for why, devices in reasons.items())
            for column, reasons in gaps.items()
        }

    def _explain_reply(self, reply: Exposition, field_count: int) -> dict[str, str]:
        notes = {}
        if self._failures:
            notes[self.target.url] = (
                f"answers now; {self._failures} failed earlier: {self._last_failure}"
            )
        if reply.unreadable:
            notes["reply"] = f"malformed lines of {_few(sorted(reply.unreadable))} were left out"
        if missing := self._fields.missing_from({series.name for series in reply.series}):
            notes["--scrape-field"] = f"not in the reply: {_few(missing)}"
        if field_count > MAX_FIELD_SERIES:
            notes["counters"] = f"only {MAX_FIELD_SERIES:,} of {field_count:,} series are kept"
        return notes

    def _submission(
        self, rows: Mapping[str, Sequence[_Row]], notes: dict[str, str], answered: bool
    ) -> Submission:
        tables = {name: _table(name, some) for name, some in rows.items() if some}
        return Submission(self.target.source, self._host, self.target.url, tables, notes, answered)


def _gpu_row(exporter: Exporter, device: Device, reading: Reading, time_ns: int) -> _Row:
    return {
        "host": device.host,
        "time_ns": time_ns,
        "vendor": exporter.vendor,
        "via": exporter.name,
        "index": device.number,
        "uuid": device.uuid,
        "partition": device.partition,
        "model": device.model,
        **reading.values,
    }


def _table(name: str, rows: Sequence[_Row]) -> pa.Table:
    used = {column for row in rows for column in row}
    columns = [(one.name, _TYPES[one.type]) for one in TABLES[name].columns if one.name in used]
    return pa.Table.from_pylist(rows, pa.schema(columns))


def _describe(device: Device) -> str:
    card = device.uuid if device.number is None else str(device.number)
    return f"{card}/{device.partition}" if device.partition else card


def _few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(name[:100] for name in names[:_MAX_NAMED]) + (
        f" and {more} more" if more > 0 else ""
    )
