"""A report's tables as CSV files: one a table, with nested fields flattened into columns."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rankscope.analysis.operation.model import Compile, OperationReport, WorkerStep
from rankscope.analysis.passes import PassNode
from rankscope.analysis.report import Report
from rankscope.analysis.report.gpus import PartitionSummary
from rankscope.errors import RankscopeError
from rankscope.store import csv_text
from rankscope.store.status import SourceStatus
from rankscope.views.terminal import to_json

_NUMBERS = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MARK = "approximate_percentiles"  # A last column, only where it is true.


@dataclass(frozen=True)
class _Table:
    """`items` are of the dataclass `kind`; `lead` has further columns, which go first."""

    kind: type
    items: Sequence[Any]
    lead: dict[str, list[Any]] = dataclasses.field(default_factory=dict)


def write_summary(folder: Path, report: Report | OperationReport) -> list[Path]:
    """Replaces an earlier summary's files, and refuses to replace any other."""
    tables = _report_tables(report) if isinstance(report, Report) else _operation_tables(report)
    marked = isinstance(report, Report) and report.approximate_percentiles
    files = {folder / f"{name}.csv": _encode(table, marked) for name, table in tables.items()}
    if (folder / "run.json").exists():
        raise RankscopeError(f"{folder} is a run folder; give --csv a folder of its own.")
    if folder.exists() and not folder.is_dir():
        raise RankscopeError(f"{folder} is not a folder; --csv writes one file a table.")
    for path, content in files.items():
        header = content[: content.index(b"\n")].removesuffix(f",{_MARK}".encode())
        if path.exists():
            with path.open("rb") as existing:
                if not existing.read(len(content) + len(_MARK) + 1).startswith(
                    (header + b"\n", header + f",{_MARK}\n".encode())
                ):
                    raise RankscopeError(
                        f"{path} exists and is not this summary; move it, or choose another folder."
                    )
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    return list(files)


def _lists(report: Report | OperationReport) -> dict[str, _Table]:
    return {
        name: _Table(typing.get_args(kind)[0], getattr(report, name))
        for name, kind in typing.get_type_hints(type(report)).items()
        if _is_table(kind)
    }


def _report_tables(report: Report) -> dict[str, _Table]:
    parts = [(gpu.uuid, part) for gpu in report.gpus for part in gpu.partitions]
    return _lists(report) | {
        "gpu_partitions": _nested(PartitionSummary, "uuid", parts),
        "sources": _Table(SourceStatus, report.status.sources),
    }


def _operation_tables(report: OperationReport) -> dict[str, _Table]:
    steps = [(worker.rank, step) for worker in report.workers for step in worker.steps]
    passes = [(n, node) for n, compiled in enumerate(report.compiles) for node in compiled.passes]
    tables = _lists(report) | {
        "compiles": _nested(Compile, "compile", list(enumerate(report.compiles))),
        "passes": _nested(PassNode, "compile", passes),
        "worker_steps": _nested(WorkerStep, "rank", steps),
    }
    return {"op": _Table(OperationReport, [report])} | {f"op_{k}": t for k, t in tables.items()}


def _nested(kind: type, key: str, pairs: list[tuple[Any, Any]]) -> _Table:
    return _Table(kind, [item for _, item in pairs], {key: [owner for owner, _ in pairs]})


def _is_table(kind: Any) -> bool:
    return typing.get_origin(kind) is list and dataclasses.is_dataclass(typing.get_args(kind)[0])


def _columns(kind: Any, values: Sequence[Any], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    for name, hint in typing.get_type_hints(kind).items():
        if typing.get_origin(hint) in (typing.Union, types.UnionType):
            hint = typing.get_args(hint)[0]
        cells = [None if value is None else getattr(value, name) for value in values]
        if dataclasses.is_dataclass(hint):
            yield from _columns(hint, cells, "" if name == "time" else f"{name}_")
        elif hint in _NUMBERS:
            yield prefix + name, pa.array(cells, _NUMBERS[hint])
        elif not _is_table(hint):
            texts = [c if c is None or isinstance(c, str) else to_json(c) for c in cells]
            yield prefix + name, pa.array(texts, pa.string())


def _encode(table: _Table, approximate: bool) -> bytes:
    columns = {name: pa.array(values) for name, values in table.lead.items()}
    columns.update(_columns(table.kind, table.items))
    if approximate and any("p50" in name for name in columns):
        columns[_MARK] = pa.array([True] * len(table.items), pa.bool_())
    return csv_text.to_csv(pa.table(columns))
