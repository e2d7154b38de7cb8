"""The server's own process. See service.py."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import socket
import sys
import tempfile
import threading
from multiprocessing.connection import Connection

import duckdb  # noqa: F401  Else loading it would count as the cost of the first answer.
from aiohttp import web

from rankscope.analysis.metrics.in_parts import totals_in_parts
from rankscope.analysis.metrics.totals import FolderTotals, Totals
from rankscope.store.run import Run
from rankscope.views.http import access
from rankscope.views.http.app import make_app
from rankscope.views.http.service import ChildSettings


def main(parent_fd: int) -> None:
    parent = Connection(parent_fd)
    try:
        settings: ChildSettings = parent.recv()
    except (EOFError, OSError):
        return
    tempfile.tempdir = settings.scratch
    threading.Thread(target=_exit_with_parent, args=(settings.scratch,), daemon=True).start()
    # A client's malformed request is answered with 400, and is not worth a traceback.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)

    def ask_parent(run: Run) -> Totals | None:
        parent.send(None)
        totals: Totals | None = parent.recv()
        return totals

    listener = socket.socket(fileno=settings.listener_fd)
    own_totals = totals_in_parts if settings.cluster else FolderTotals()
    app = make_app(
        settings.paths,
        totals=ask_parent if settings.beside_collector else own_totals,
        threads=1 if settings.beside_collector else None,
        token=settings.token,
        stalled_after_ns=settings.stalled_after_ns,
        cluster=settings.cluster,
        on_loopback=access.is_loopback(listener.getsockname()[0]),
    )
    asyncio.run(_serve(app, listener))


async def _serve(app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=75)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.Event().wait()


def _exit_with_parent(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)
