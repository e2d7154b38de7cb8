"""AMD's Device Metrics Exporter. A site may put any prefix before its names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankscope.collect.scrape.exporter import (
    MIB,
    Device,
    Exporter,
    Rule,
    host_label,
    label,
    rule,
    small_number,
)
from rankscope.collect.scrape.exposition import Series

_PARTITION_RULES = (
    rule("memory_used_bytes", "gpu_used_vram", MIB),
    rule("memory_total_bytes", "gpu_total_vram", MIB),
    Rule("memory_total_bytes", ("gpu_used_vram", "gpu_free_vram"), MIB),
)
_CARD_RULES = (
    rule("util_pct", "gpu_gfx_activity"),
    rule("memory_util_pct", "gpu_umc_activity"),
    rule("power_w", "gpu_package_power"),
    rule("power_w", "gpu_average_package_power"),
    rule("power_w", "gpu_power_usage"),
    rule("energy_j", "gpu_energy_consumed", 1e-6),
    rule("temperature_c", "gpu_junction_temperature"),
    rule("temperature_c", "gpu_edge_temperature"),
    rule("memory_temperature_c", "gpu_memory_temperature"),
    rule("memory_temperature_c", "gpu_hbm_temperature"),
    rule("sm_clock_mhz", "gpu_clock system"),
    rule("memory_clock_mhz", "gpu_clock memory"),
    Rule("ecc_errors", ("gpu_ecc_correct_total", "gpu_ecc_uncorrect_total"), any_of=True),
)
_PARTITION_METRICS = {metric for each in _PARTITION_RULES for metric in each.metrics}
_NAMES = tuple(
    {metric.split()[0] for each in _PARTITION_RULES + _CARD_RULES for metric in each.metrics}
)
_ANY_NAME = re.compile("gpu_|pcie_")
_ALL_ONES = {2**16 - 1, 2**31 - 1, 2**32 - 1, float(2**64 - 1)}
# AMD SMI makes a UUID by spreading the eight bytes of the driver's `unique_id` over these places.
_AROUND_UNIQUE_ID = re.compile(r"([0-9a-f]{2})[0-9a-f]{6}-0000-1000-80([0-9a-f]{2})-([0-9a-f]{12})")


class _Entry(NamedTuple):
    """What the exporter lists as a GPU: a card, or one of its partitions."""

    host: str
    gpu_id: int | None
    partition: int | None
    serial: str | None
    uuid: str | None
    model: str | None


def _identifier(labels: Mapping[str, str], name: str) -> str | None:
    """None for all zeros, which virtual machines give for every card."""
    text = label(labels, name) or ""
    if match := _AROUND_UNIQUE_ID.fullmatch(text):
        text = "".join(match.groups())
    return text if text.strip("0-") else None


def _entry(labels: Mapping[str, str], host: str) -> _Entry:
    partition = small_number(label(labels, "gpu_partition_id"))
    mode = (label(labels, "gpu_compute_partition_type") or "none").lower()
    return _Entry(
        host_label(labels, "hostname") or host,
        small_number(label(labels, "gpu_id")),
        None if not partition and mode in ("spx", "none") else partition,
        _identifier(labels, "serial_number"),
        _identifier(labels, "gpu_uuid"),
        label(labels, "card_series", "card_model"),
    )


def _devices(entries: set[_Entry]) -> dict[_Entry, Device]:
    """Puts each partition on its card, and gives each card an id that no other has.

    Where the labels allow, it is the id that src/monitor/sources/amdgpu_source.cc gives the card.
    """
    cards = {(one.host, one.gpu_id): one for one in entries if not one.partition}
    serials = Counter(card.serial for card in cards.values())
    uuids = Counter(card.uuid for card in cards.values())
    by_serial = {card.serial: card for card in cards.values() if card.serial}
    devices = {}
    for one in entries:
        if one.gpu_id is None:
            continue
        first_id = one.gpu_id - (one.partition or 0)  # A card's partitions are numbered in a row.
        if one.partition and one.serial and serials[one.serial] == 1:
            card = by_serial[one.serial]
        else:
            card = cards.get((one.host, first_id)) or one._replace(gpu_id=first_id, uuid=None)
        uuid = (
            (card.serial if serials[card.serial] <= 1 else None)
            or (card.uuid if uuids[card.uuid] <= 1 else None)
            or f"{card.host}:{card.gpu_id}"
        )
        partition = None if one.partition is None else str(one.partition)
        devices[one] = Device(card.host, card.gpu_id, uuid, partition, card.model)
    return devices


class AmdDme(Exporter):
    name = "amd_dme"
    vendor = "amd"
    port = 5000
    rules = _PARTITION_RULES + _CARD_RULES
    partition_columns = frozenset(each.column for each in _PARTITION_RULES)
    device_labels = frozenset(
        {"gpu_id", "gpu_uuid", "serial_number", "card_model", "card_series", "card_vendor"}
        | {"gpu_partition_id", "gpu_compute_partition_type", "gpu_memory_partition_type"}
        | {"hostname", "cluster_name", "deployment_mode", "driver_version", "vbios_version"}
    )

    def wants(self, name: str) -> bool:
        return name.endswith(_NAMES)

    def owns(self, series: Series) -> bool:
        return "gpu_id" in series.labels and _ANY_NAME.search(series.name) is not None

    def devices(self, series: Sequence[Series], host: str) -> list[Device | None]:
        entries = [_entry(one.labels, host) for one in series]
        devices = _devices(set(entries))
        return [devices.get(entry) for entry in entries]

    def metric(self, series: Series, device: Device) -> str | None:
        metric = series.name[series.name.rfind("gpu_") :]
        if metric == "gpu_clock":
            clock = series.labels.get("clock_type", "").lower().removeprefix("gpu_clock_type_")
            metric = f"gpu_clock {clock}"
        # A card's sensors are on its partition 0. The others give zeros, or nothing.
        return metric if device.partition in (None, "0") or metric in _PARTITION_METRICS else None

    def is_blank(self, value: float) -> bool:
        return value in _ALL_ONES

    def order(self, series: Series) -> float:
        if "hbm_index" in series.labels:  # The hottest stack.
            return 0 if series.value is None or self.is_blank(series.value) else -series.value
        return small_number(series.labels.get("clock_index")) or 0
