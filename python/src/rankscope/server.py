"""`MetricsServer`: the collector, its HTTP server and its reports, as one object."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack, closing
from pathlib import Path
from uuid import UUID

import pyarrow as pa

from rankscope.analysis.operation import OperationReport, list_operations, operation_report
from rankscope.collect.collector import Collector
from rankscope.collect.user_sink import Sink, SinkStats, UserSink
from rankscope.errors import RankscopeError
from rankscope.store.run import open_run
from rankscope.upkeep.process import Upkeep
from rankscope.views.http.service import HttpService

_warn = logging.getLogger("rankscope").warning


class MetricsServer:
    """Collects into a run folder from `start` to `stop`, or for the length of a `with` block.

    Args:
        out: The folder to create or resume. By default a temporary one, which goes with this
            object.
        listen: Where processes connect: `tcp://HOST:PORT` or `ipc://PATH`. Port 0 is any free one.
        key: The run's secret, as in RANKSCOPE_KEY. Beyond loopback it is needed, unless `insecure`.
        http: Where to serve HTTP, as `HOST:PORT`; None for nowhere.
        token: The bearer token that HTTP clients must send. Beyond loopback it is needed.
        keep_bytes: Deletes the oldest whole files beyond this size. Their digests stay.
        compact: Turns files into Parquet once they are full, and the last ones in `stop`.
        sink: Called as `sink(table_name, record_batch)` with each committed batch, in order, on a
            thread of its own. Its failures are logged, counted in `sink_stats`, and stop nothing.

    Warnings go to the logger `rankscope`.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        listen: str = "tcp://127.0.0.1:0",
        key: str | None = None,
        insecure: bool = False,
        http: str | None = "127.0.0.1:0",
        token: str | None = None,
        keep_bytes: int | None = None,
        compact: bool = False,
        sink: Sink | None = None,
    ) -> None:
        if out is None:
            out = tempfile.mkdtemp(prefix="rankscope-run-")
            weakref.finalize(self, shutil.rmtree, out, ignore_errors=True)
        self._path = Path(out).absolute()
        self._collector = Collector(
            self._path,
            listen=listen,
            key=key,
            insecure=insecure,
            keep_bytes=keep_bytes,
            wait_for_digests=True,
            on_commit=self._on_commit,
        )
        self._upkeep = Upkeep([self._path], keep_bytes=keep_bytes, compact=compact, warn=_warn)
        self._http_address, self._token, self._sink_function = http, token, sink
        self._http: HttpService | None = None
        self._sink: UserSink | None = None
        self._running: ExitStack | None = None

    def __enter__(self) -> MetricsServer:
        return self.start()

    def __exit__(self, *details: object) -> None:
        self.stop()

    def start(self) -> MetricsServer:
        """Raises `RankscopeError`, having changed nothing, if it cannot listen or write."""
        if self._running is not None:
            raise RankscopeError("a MetricsServer starts only once; make another to resume its run")
        with ExitStack() as parts:
            if self._http_address is not None:
                http = HttpService(
                    [self._path],
                    self._http_address,
                    token=self._token,
                    warn=_warn,
                    beside_collector=True,
                )
                self._http = parts.enter_context(closing(http))
            if self._sink_function is not None:
                self._sink = parts.enter_context(closing(UserSink(self._sink_function, _warn)))
            self._collector.start()
            parts.push(lambda failure, *_: None if failure else self._upkeep.finish())
            parts.callback(self._collector.stop)
            parts.enter_context(self._upkeep)
            self._running = parts.pop_all()
        return self

    def stop(self) -> None:
        """Commits what has arrived, and lets the sink catch up. Reports can still be read."""
        if self._running is not None:
            self._running.close()

    @property
    def path(self) -> Path:
        """The run folder, for `open_run`."""
        return self._path

    @property
    def endpoint(self) -> str:
        """The value for RANKSCOPE_ENDPOINT."""
        self._require_started()
        return self._collector.endpoint

    @property
    def url(self) -> str | None:
        """Such as `http://127.0.0.1:41234`. None if it serves no HTTP."""
        self._require_started()
        return None if self._http is None else self._http.url

    @property
    def sink_stats(self) -> SinkStats:
        """How many rows the sink was `delivered`, `failed` on and `skipped`; its `last_error`."""
        return SinkStats() if self._sink is None else self._sink.stats

    def get_report(self, op: int | str | UUID) -> OperationReport | None:
        """One operation as of the last commit; None if no row carries its id.

        `complete` says whether all its participants have reported. Ask again to see late rows.
        """
        self._require_started()
        with open_run(self._path) as run:
            return operation_report(run, str(op).lower())

    def get_all_reports(self, offset: int = 0, limit: int | None = None) -> list[OperationReport]:
        """The run's operations, oldest first."""
        self._require_started()
        with open_run(self._path) as run:
            return list_operations(run, offset, limit).reports

    def _require_started(self) -> None:
        if self._running is None:
            raise RankscopeError("this MetricsServer has not started; use `with`, or call start()")

    def _on_commit(self, table: str, rows: pa.Table) -> None:
        if self._sink is not None:
            self._sink.offer(table, rows)
        if self._http is not None:
            self._http.on_commit(table, rows)
