"""The routes."""

from __future__ import annotations

import asyncio
import logging
import re
import uuid
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from rankscope.analysis.metrics.totals import Totals
from rankscope.analysis.operation import list_operations, operation_report
from rankscope.analysis.recent import recent
from rankscope.analysis.why import STALLED_AFTER_NS, diagnose
from rankscope.errors import RankscopeError
from rankscope.store.run import Run
from rankscope.views.http import access
from rankscope.views.http.answers import Answers, BusyError
from rankscope.views.metrics import exposition
from rankscope.views.page import plotly_script, render_page
from rankscope.views.terminal import to_json, to_plain

_SCRIPT = "plotly.js"
_REFRESH_S = 5
_DEFAULT_PAGE = 20
_MAX_PAGE = 200
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ROUTES = "/, /reports, /reports/{op}, /status, /why, /metrics and /healthz"


class _Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def make_app(
    paths: Sequence[str],
    *,
    totals: Callable[[Run], Totals | None],
    threads: int | None,
    token: str | None,
    on_loopback: bool,
    stalled_after_ns: int | None = None,
    cluster: str | None = None,
) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _admit(request, token, on_loopback)
            response = await handler(request)
        except Exception as error:
            refusal = _explain(request, error)
            response = web.json_response(
                {"error": str(refusal)}, status=refusal.status, headers=refusal.headers
            )
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    routes = _Routes(paths, totals, threads, stalled_after_ns or STALLED_AFTER_NS, cluster)
    app = web.Application(middlewares=[guard])
    app.router.add_get("/", routes.page)
    app.router.add_get(f"/{_SCRIPT}", routes.script)
    app.router.add_get("/reports", routes.reports)
    app.router.add_get("/reports/{op}", routes.report)
    app.router.add_get("/status", routes.status)
    app.router.add_get("/why", routes.why)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/healthz", routes.health)
    return app


def _admit(request: web.Request, token: str | None, on_loopback: bool) -> None:
    if on_loopback and not access.names_loopback(request.headers.get("Host", "")):
        raise _Refusal(403, "the Host header must be localhost or a loopback address")
    if token and not access.carries_token(request.headers.get("Authorization", ""), token):
        raise _Refusal(
            401,
            "send the token as `Authorization: Bearer TOKEN`, or as a browser's password",
            {"WWW-Authenticate": 'Basic realm="rankscope", Bearer realm="rankscope"'},
        )


def _explain(request: web.Request, error: Exception) -> _Refusal:
    if isinstance(error, _Refusal):
        return error
    if isinstance(error, web.HTTPNotFound):
        return _Refusal(404, f"no such route; there are {_ROUTES}")
    if isinstance(error, web.HTTPMethodNotAllowed):
        return _Refusal(405, "this server is read-only; use GET", {"Allow": "GET, HEAD"})
    if isinstance(error, BusyError):
        return _Refusal(503, "too many queries are waiting; try again", {"Retry-After": "1"})
    if isinstance(error, RankscopeError):
        return _Refusal(503, str(error))
    logging.getLogger("rankscope").error("%r failed", request.path, exc_info=error)
    return _Refusal(500, f"internal error ({type(error).__name__}); see the server's stderr")


class _Routes:
    def __init__(
        self,
        paths: Sequence[str],
        totals: Callable[[Run], Totals | None],
        threads: int | None,
        stalled_after_ns: int,
        cluster: str | None,
    ) -> None:
        self._totals = totals
        self._limit_ns = stalled_after_ns
        # A queue each, so that a long analysis holds up neither the status nor a scrape.
        self._analyses, self._statuses, self._scrapes = (
            Answers(paths, threads, cluster=cluster) for _ in range(3)
        )

    async def page(self, request: web.Request) -> web.Response:
        whole = "whole" in request.query

        def rendered(run: Run) -> bytes:
            with recent(run) if run.live and not whole else nullcontext(run) as shown:
                return render_page(
                    shown,
                    refresh_s=_REFRESH_S,
                    script_url=_SCRIPT,
                    whole_url="?whole",
                    stalled_after_ns=self._limit_ns,
                ).encode()

        body, age_s = await self._analyses.get(("page", whole), rendered)
        return _response(body or b"", "text/html; charset=utf-8", age_s)

    async def script(self, request: web.Request) -> web.Response:
        return web.Response(
            text=await asyncio.to_thread(plotly_script),
            content_type="text/javascript",
            headers={"Cache-Control": "private, max-age=86400"},
        )

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def status(self, request: web.Request) -> web.Response:
        _numbers(request)
        return await _json(self._statuses, "status", Run.status)

    async def why(self, request: web.Request) -> web.Response:
        _numbers(request)
        return await _json(
            self._analyses, "why", partial(diagnose, stalled_after_ns=self._limit_ns)
        )

    async def reports(self, request: web.Request) -> web.Response:
        given = _numbers(request, offset=(0, 2**31), limit=(1, _MAX_PAGE))
        offset, limit = given.get("offset", 0), given.get("limit", _DEFAULT_PAGE)

        def page(run: Run) -> dict[str, Any]:
            found = list_operations(run, offset, limit)
            following = f"/reports?offset={offset + limit}&limit={limit}"
            return {**to_plain(found), "next": following if offset + limit < found.total else None}

        return await _json(self._analyses, (offset, limit), page)

    async def report(self, request: web.Request) -> web.Response:
        _numbers(request)
        op = _op_id(request.match_info["op"])
        return await _json(self._analyses, ("op", op), lambda run: operation_report(run, op))

    async def metrics(self, request: web.Request) -> web.Response:
        body, age_s = await self._scrapes.get(
            "metrics", lambda run: exposition.render(run, self._totals(run), self._limit_ns)
        )
        # Judging the run reads many of its calls, so a scrape does not wait for that.
        share, judged_age_s = self._analyses.latest("lost", partial(_lost_share, self._limit_ns))
        lost = exposition.render_lost(float(share), judged_age_s) if share else b""
        body = (body or b"") + lost + exposition.render_age(age_s)
        return _response(body, exposition.CONTENT_TYPE, age_s)


def _lost_share(stalled_after_ns: int, run: Run) -> bytes | None:
    try:
        with recent(run) as stretch:
            lost = diagnose(stretch, stalled_after_ns=stalled_after_ns).lost
    except RankscopeError:  # As an answer, it is kept, and not tried again at every scrape.
        return None
    return None if lost is None else repr(float(lost.share)).encode()


def _numbers(request: web.Request, **allowed: tuple[int, int]) -> dict[str, int]:
    """The query's parameters. A misspelt one is refused, not ignored."""
    numbers: dict[str, int] = {}
    for name, text in request.query.items():
        if name not in allowed:
            takes = " and ".join(allowed) or "none"
            raise _Refusal(400, f"unknown parameter {name[:40]!r}; this route takes {takes}")
        low, high = allowed[name]
        if name in numbers or not (re.fullmatch("[0-9]{1,10}", text) and low <= int(text) <= high):
            raise _Refusal(400, f"{name} must be one whole number from {low} to {high}")
        numbers[name] = int(text)
    return numbers


def _op_id(text: str) -> str:
    """As the `op` column spells it."""
    if _UUID.fullmatch(text):
        return str(uuid.UUID(text))
    if re.fullmatch("[0-9]{1,20}", text) and int(text) < 2**64:
        return str(int(text))
    raise _Refusal(400, "an op is an unsigned 64-bit integer or a UUID")


async def _json(answers: Answers, key: Hashable, query: Callable[[Run], object]) -> web.Response:
    def encoded(run: Run) -> bytes | None:
        found = query(run)
        return None if found is None else to_json(found).encode()

    body, age_s = await answers.get(key, encoded)
    if body is None:
        raise _Refusal(404, "no row of this run has that op", {"Age": str(int(age_s))})
    # The kept bytes are an object. Its age goes in as a first key, without encoding it all again.
    return _response(b'{"age_s": %.3f, %b\n' % (age_s, body[1:]), "application/json", age_s)


def _response(body: bytes, content_type: str, age_s: float) -> web.Response:
    return web.Response(body=body, headers={"Content-Type": content_type, "Age": str(int(age_s))})
