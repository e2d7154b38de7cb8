"""The columns of every table in a run folder. The C++ side declares its own in src/wire/rows.h."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FORMAT_VERSION = 1

ColumnType = Literal["text", "int", "float"]
TableKind = Literal["record", "reading", "state"]

_SUFFIXES: dict[str, ColumnType] = {"": "int", "t": "text", "f": "float"}


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType


@dataclass(frozen=True)
class Table:
    name: str
    kind: TableKind
    columns: tuple[Column, ...]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]


def _table(name: str, kind: TableKind, columns: str) -> Table:
    """Columns are 64-bit integers, unless marked `:t` (text) or `:f` (floating point)."""
    lead = {"record": "source:t rank ", "reading": "source:t host:t time_ns ", "state": "source:t "}
    parts = (word.partition(":") for word in (lead[kind] + columns).split())
    return Table(name, kind, tuple(Column(word, _SUFFIXES[mark]) for word, _, mark in parts))


TABLES: dict[str, Table] = {
    table.name: table
    for table in (
        _table(
            "spans",
            "record",
            "op:t step thread name:t depth start_ns duration_ns timer:t device:t stream status:t",
        ),
        _table(
            "operations", "record", "op:t name:t start_ns duration_ns bytes attributes:t status:t"
        ),
        _table(
            "compiles",
            "record",
            "op:t compile name:t start_ns duration_ns participants instructions plan_hash:t"
            " status:t reason:t",
        ),
        _table("participants", "record", "op:t compile participant instructions label:t"),
        _table(
            "passes",
            "record",
            "op:t compile path:t name:t position runs start_ns duration_ns self_ns max_ns"
            " ir_before ir_after ir_hash:t status:t parent kind:t summed_ns",
        ),
        _table(
            "collectives",
            "record",
            "op:t step origin:t comm:t comm_id:t comm_rank comm_size seq kind:t peer dtype:t group"
            " num_ops bytes enqueue_ns start_ns duration_ns timer:t device:t stream"
            " algbw_gb_per_s:f busbw_gb_per_s:f status:t tag blocked_ns algorithm:t protocol:t",
        ),
        _table("group_calls", "record", "group origin:t comm_id:t seq kind:t peer bytes"),
        _table(
            "links",
            "record",
            "comm:t comm_id:t comm_rank comm_size peer start_ns duration_ns steps bytes busy_ns"
            " one_in",
        ),
        _table(
            "counters",
            "record",
            "time_ns name:t kind:t device:t value:f calls total_ns max_ns errors",
        ),
        _table(
            "gpu",
            "reading",
            "vendor:t via:t index uuid:t partition:t model:t util_pct:f memory_util_pct:f"
            " memory_used_bytes memory_total_bytes power_w:f energy_j:f temperature_c:f"
            " memory_temperature_c:f sm_clock_mhz:f memory_clock_mhz:f throttle:t throttled_ns"
            " ecc_errors xid",
        ),
        _table(
            "nic",
            "reading",
            "interface:t kind:t rx_bytes tx_bytes rx_bytes_per_s:f tx_bytes_per_s:f"
            " link_bytes_per_s:f",
        ),
        _table(
            "sources",
            "state",
            "kind:t host:t pid program:t role:t ranks:t attempt state:t started_ns heartbeat_ns"
            " progress_ns last_heard_ns recorded stored dropped unconfirmed elsewhere expired"
            " dropped_by_reason:t notes:t clock_id:t clock_base_ns ended_ns exit_code signal:t",
        ),
        _table(
            "communicators",
            "state",
            "rank comm:t comm_id:t comm_rank comm_size members:t enqueued_seq finished_seq state:t",
        ),
        _table(
            "pending",
            "state",
            "rank what:t name:t op:t step origin:t thread depth order start_ns progress_ns started"
            " device:t stream comm:t comm_id:t comm_rank comm_size seq kind:t peer bytes group"
            " tag blocked",
        ),
        _table(
            "threads", "state", "rank thread name:t progress_ns state:t syscall:t file:t stack:t"
        ),
        _table("cpu", "state", "time_ns cpu_ns cpu_wait_ns major_faults"),
        _table(
            "clocks",
            "state",
            "host:t time_ns offset_ns bound_ns reference:t reference_ns reference_bound_ns",
        ),
    )
}
