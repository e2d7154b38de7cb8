"""Relates a collector's clock to that of the first collector in its sources' list of endpoints."""

from __future__ import annotations

import hashlib
import secrets
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import zmq

from rankscope.collect.clock import MILLISECOND_NS, SECOND_NS, SteadyClock
from rankscope.collect.endpoint import parse_endpoint
from rankscope.collect.listener import publisher_socket
from rankscope.errors import RankscopeError
from rankscope.store.collector_clocks import DRIFT_DIVISOR
from rankscope.store.manifest import CollectorClock
from rankscope.wire import clock_messages as messages
from rankscope.wire.message import ACKED_TOPIC, MAX_MESSAGE_BYTES

_ASK_EVERY_NS = SECOND_NS // 2
# An answer goes to every source too, so one serves all who have asked in this time.
_ANSWER_EVERY_NS = SECOND_NS
_URGENT_NS = 50 * MILLISECOND_NS
_MOST_ASKERS = 4096
# After this long with no answer, the name is looked up again, or a newer list is followed.
_PATIENCE_NS = 10 * SECOND_NS
_LATEST_NS = 2**61


class _Interval(NamedTuple):
    """It held (our monotonic clock - the reference's) when ours read `at_ns`."""

    reference: str
    base_ns: int
    at_ns: int
    low_ns: int
    high_ns: int

    def widened(self, at_ns: int) -> _Interval:
        drift_ns = abs(at_ns - self.at_ns) // DRIFT_DIVISOR
        return self._replace(
            at_ns=at_ns, low_ns=self.low_ns - drift_ns, high_ns=self.high_ns + drift_ns
        )


class ClockLink:
    """Asks on a thread of its own. All its methods are for the collector's thread.

    Until it has an answer, a collector is its own reference. So those of one host need not ask.
    """

    def __init__(
        self, clock: SteadyClock, key: str | None, is_local: bool, warn: Callable[[str], None]
    ) -> None:
        self._base_ns = clock.anchor_ns
        self._host = socket.gethostname()
        self._own = _name_of_clock(self._host)
        self._key = key
        self._is_local = is_local
        self._warn = warn
        self._asker = secrets.randbits(64)
        self._first = ""
        self._interval: _Interval | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rankscope-clock", daemon=True)
        self._heard: dict[int, messages.Heard] = {}
        self._is_urgent = False
        self._answered_ns = 0

    def follow(self, first_collector: str) -> None:
        self._first = first_collector
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        if self._thread.ident is not None:
            self._thread.join(1)  # A name server can keep it longer.

    def at(self, time_ns: int) -> CollectorClock:
        """What the reference read when the collector's clock read `time_ns`."""
        own_ns = time_ns - self._base_ns
        known = self._interval
        if known is None:
            known = _Interval(self._own, self._base_ns, own_ns, 0, 0)
        known = known.widened(own_ns)
        ahead_ns = (known.low_ns + known.high_ns) // 2
        return CollectorClock(
            host=self._host,
            own=self._own,
            reference=known.reference,
            reference_base_ns=known.base_ns,
            time_ns=time_ns,
            reference_ns=own_ns - ahead_ns,
            bound_ns=known.high_ns - ahead_ns,
        )

    def take_question(self, frames: list[bytes]) -> bool:
        """False if the message is something else."""
        question = messages.decode_question(frames)
        if question is not None and len(self._heard) < _MOST_ASKERS:
            heard = messages.Heard(question.asker, question.sent_ns, time.monotonic_ns())
            self._heard[question.asker] = heard
            self._is_urgent |= question.urgent
        return question is not None

    def due_answer(self) -> bytes | None:
        """To be broadcast at once."""
        now_ns = time.monotonic_ns()
        pause_ns = _URGENT_NS if self._is_urgent else _ANSWER_EVERY_NS
        if not self._heard or now_ns < self._answered_ns + pause_ns:
            return None
        heard, self._heard, self._is_urgent, self._answered_ns = self._heard, {}, False, now_ns
        answer = messages.Answer(self._own, self._base_ns, now_ns, heard.values())
        return messages.encode_answer(answer)

    def _run(self) -> None:
        while not self._stopping.is_set():
            first = self._first
            try:
                self._ask_while_answered(first)
                cause = "it does not answer"
            except (RankscopeError, zmq.ZMQError) as error:
                cause = str(error).removeprefix("cannot listen on ")
                self._stopping.wait(1)
            if self._interval is None and not self._stopping.is_set():
                self._warn(
                    f"cannot compare clocks with the first collector, {first[:200]}: {cause}. Times"
                    " in its folder and this one compare only if both are on one host."
                )

    def _ask_while_answered(self, first: str) -> None:
        endpoint = parse_endpoint(first)
        if self._is_local and not endpoint.is_local:
            raise RankscopeError("a collector that listens only on this host calls no other")
        with zmq.Context() as context, publisher_socket(context, endpoint, self._key) as link:
            link.maxmsgsize = MAX_MESSAGE_BYTES
            link.connect(str(endpoint))
            due_ns, is_collector, is_answered = 0, False, False
            give_up_ns = time.monotonic_ns() + _PATIENCE_NS
            while not self._stopping.is_set() and (now_ns := time.monotonic_ns()) < give_up_ns:
                if is_collector and now_ns >= due_ns:
                    # Just once until it answers: an older collector counts each as rejected.
                    due_ns = now_ns + _ASK_EVERY_NS if is_answered else give_up_ns
                    question = messages.Question(self._asker, now_ns, not is_answered)
                    link.send_multipart(messages.encode_question(question))
                if link.poll(100):
                    frame = link.recv()
                    is_collector |= frame == b"\x01" + ACKED_TOPIC
                    if self._take_answer(frame, time.monotonic_ns()):
                        due_ns = due_ns if is_answered else now_ns
                        is_answered, give_up_ns = True, now_ns + _PATIENCE_NS

    def _take_answer(self, frame: bytes, now_ns: int) -> bool:
        answer = messages.decode_answer(frame)
        heard = answer and next((h for h in answer.heard if h.asker == self._asker), None)
        if answer is None or heard is None:
            return False
        low_ns = heard.sent_ns - heard.arrived_ns - (now_ns - heard.sent_ns) // DRIFT_DIVISOR
        high_ns = now_ns - answer.sent_ns
        if low_ns > high_ns or max(map(abs, (low_ns, high_ns, answer.base_ns))) > _LATEST_NS:
            return False
        if answer.clock == self._own and low_ns <= 0 <= high_ns:
            self._interval = None  # It reads our clock, which is exact.
            return True
        if self._interval is not None and self._interval.reference == answer.clock:
            old = self._interval.widened(now_ns)
            if old.low_ns <= high_ns and low_ns <= old.high_ns:  # Else a machine was suspended.
                low_ns, high_ns = max(low_ns, old.low_ns), min(high_ns, old.high_ns)
        self._interval = _Interval(answer.clock, answer.base_ns, now_ns, low_ns, high_ns)
        return True


def _name_of_clock(host: str) -> str:
    """The same for two collectors only if they read one monotonic clock."""
    try:
        facts = [host, Path("/proc/sys/kernel/random/boot_id").read_text()]
        if (shifts := Path("/proc/self/timens_offsets")).exists():
            facts.append(shifts.read_text())
    except OSError:
        return secrets.token_hex(8)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
