"""Scrapes every endpoint at once, on one thread of its own."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterable

import aiohttp

from rankscope.collect.scrape.endpoint import Endpoint
from rankscope.collect.scrape.exposition import ScrapeError
from rankscope.collect.scrape.fetch import fetch, new_client
from rankscope.collect.scrape.fields import Fields
from rankscope.collect.scrape.target import parse_targets
from rankscope.collect.submission import Submission
from rankscope.errors import RankscopeError

_SHORTEST_INTERVAL_S = 0.01
_SHORTEST_RETRY_S = 0.5
_STOP_GRACE_S = 0.5  # For requests under way, so that a very short job still gets a reading.


class Scraper:
    """The constructor only checks its arguments, and raises `RankscopeError`.

    `submit`, `now_ns` and `warn` are called from the scraper's thread. `timeout_s` is generous
    because an exporter that has just started can take seconds to answer.
    """

    def __init__(
        self,
        urls: Iterable[str],
        interval_s: float,
        fields: Iterable[str],
        submit: Callable[[Submission], None],
        now_ns: Callable[[], int],
        warn: Callable[[str], None] | None = None,
        timeout_s: float = 10,
    ) -> None:
        wanted = Fields(fields)
        self._endpoints = [Endpoint(target, wanted) for target in parse_targets(urls)]
        if wanted.names and not self._endpoints:
            raise RankscopeError("--scrape-field needs an exporter: add --scrape URL")
        if not _SHORTEST_INTERVAL_S <= interval_s < float("inf"):
            raise RankscopeError(f"--scrape-interval {interval_s:g}s: use 10ms or more")
        self._interval_s = interval_s
        self._timeout_s = timeout_s
        self._submit = submit
        self._now_ns = now_ns
        self._warn = warn
        self._warned: set[Endpoint] = set()
        self._asked_at: dict[Endpoint, float] = {}  # The requests under way.
        self._stopping = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._run, name="rankscope-scraper", daemon=True)

    def __enter__(self) -> Scraper:
        self.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def start(self) -> None:
        if not self._endpoints:
            return
        for endpoint in self._endpoints:
            self._submit(endpoint.waiting())
        self._loop = asyncio.new_event_loop()
        self._thread.start()

    def stop(self) -> None:
        """Returns in about half a second, whatever the endpoints do."""
        if self._loop is not None:
            with contextlib.suppress(RuntimeError):  # Stopped already.
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def _run(self) -> None:
        assert self._loop is not None
        with contextlib.closing(self._loop):  # asyncio.run would wait for a stuck name look-up.
            self._loop.run_until_complete(self._scrape_all())

    async def _scrape_all(self) -> None:
        async with new_client() as client:
            tasks = [asyncio.create_task(self._follow(client, one)) for one in self._endpoints]
            await self._stopping.wait()
            await asyncio.wait(tasks, timeout=_STOP_GRACE_S)
            for endpoint, asked_at in self._asked_at.items():
                waited_s = time.monotonic() - asked_at
                if not endpoint.has_answered or waited_s > 2 * _STOP_GRACE_S + self._interval_s:
                    self._fail(endpoint, f"timed out: no answer in the run's last {waited_s:.1f} s")
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _follow(self, client: aiohttp.ClientSession, endpoint: Endpoint) -> None:
        first = time.monotonic()
        while True:
            pause_s = 0 if await self._scrape(client, endpoint) else _SHORTEST_RETRY_S
            # On to the next whole interval since the first: missed ones are not made up for.
            pause_s += -(time.monotonic() + pause_s - first) % self._interval_s
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause_s)
            if self._stopping.is_set():
                return

    async def _scrape(self, client: aiohttp.ClientSession, endpoint: Endpoint) -> bool:
        self._asked_at[endpoint] = time.monotonic()
        try:
            reply = endpoint.new_reply()
            await fetch(client, endpoint.target, reply, self._timeout_s)
            self._submit(endpoint.answered(reply, self._now_ns()))
            return True
        except ScrapeError as error:
            self._fail(endpoint, str(error))
        except Exception as error:  # Its text is left out, since it may repeat the URL.
            self._fail(endpoint, f"failed with {type(error).__name__}")
        finally:
            del self._asked_at[endpoint]
        return False

    def _fail(self, endpoint: Endpoint, reason: str) -> None:
        self._submit(endpoint.failed(reason))
        if self._warn is not None and endpoint not in self._warned:
            self._warned.add(endpoint)
            self._warn(f"--scrape {endpoint.target.url}: {reason}")
