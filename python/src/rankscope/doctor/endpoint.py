"""Whether a process on this host could deliver its rows.

It connects as a publisher does, and only listens. It sends no message, so it is never a source.
"""

from __future__ import annotations

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from rankscope.collect.endpoint import Endpoint, IpcEndpoint, check_access, parse_endpoint
from rankscope.collect.endpoint_list import collector_of_host, split_endpoints
from rankscope.collect.listener import key_pair, publisher_socket
from rankscope.doctor.check import Check
from rankscope.errors import RankscopeError
from rankscope.wire.message import ACKED_TOPIC

_FORMS = "Use tcp://HOST:PORT, HOST:PORT, ipc://PATH or file://FOLDER."
_LISTS = "Put commas between collectors: tcp://n01:5555,tcp://n02:5555."
_MOST_AT_ONCE = 32
_MOST_NAMED = 3
_SAME_KEY = "Set RANKSCOPE_KEY to the same value here and for the collector, or for neither."
_CHECK_THE_WAY = "Check the address, and any firewall or permissions on the way."
_REFUSED = (
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_DISCONNECTED
)


def check_endpoint(text: str | None, key: str | None, timeout_s: float) -> Check:
    if not text:
        advice = "`rankscope run` sets it. To test a collector, name it with --endpoint."
        return Check("endpoint", "absent", "RANKSCOPE_ENDPOINT is unset: telemetry is off", advice)
    spread = os.environ.get("RANKSCOPE_SPREAD") or "host"
    if spread not in ("host", "process"):
        return _problem(
            f'RANKSCOPE_SPREAD is "{spread}"', "Set it to host or process, or unset it."
        )
    entries = split_endpoints(text)
    if len(entries) == 1:
        return _check_one(text, key, timeout_s)
    for number, entry in enumerate(entries, start=1):
        if cause := _why_not_listed(entry, entries[: number - 1]):
            return _problem(f'entry {number} of {len(entries)}, "{entry}", {cause}', _LISTS)
    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        checks = list(threads.map(lambda entry: _check_one(entry, key, timeout_s), entries))
    chosen = entries[collector_of_host(socket.gethostname(), len(entries))]
    choice = f"this host uses {chosen}" if spread == "host" else "each process chooses one"
    bad = sorted((c for c in checks if c.state != "ok"), key=lambda c: c.state != "problem")
    if not bad:
        return Check("endpoint", "ok", f"all {len(entries)} collectors answer; {choice}")
    causes = "; ".join(check.detail for check in bad[:_MOST_NAMED])
    detail = (
        f"{len(entries) - len(bad)} of {len(entries)} collectors answer, and {choice}: {causes}"
    )
    return Check(
        "endpoint", bad[0].state, detail + "; ..." * (len(bad) > _MOST_NAMED), bad[0].advice
    )


def _why_not_listed(entry: str, earlier: list[str]) -> str | None:
    if not entry:
        return "is empty"
    if entry.startswith("file://"):
        return "is a folder, and a list holds only collectors"
    return "is listed twice" if entry in earlier else None


def _check_one(text: str, key: str | None, timeout_s: float) -> Check:
    if text.count("://") > 1 and not text.startswith(("ipc://", "file://")):
        return _problem(f'"{text}" is more than one endpoint', _LISTS)
    if text.startswith("file://"):
        return _check_folder(text.removeprefix("file://"))
    try:
        endpoint = parse_endpoint(text)
    except RankscopeError as error:
        return _problem(str(error).removeprefix("cannot listen on "), _FORMS)
    if not isinstance(endpoint, IpcEndpoint) and (
        endpoint.port == 0 or endpoint.address.is_unspecified
    ):
        return _problem(f"{text} is an address to listen on", "Name the collector's host and port.")
    try:
        check_access(endpoint, key, insecure=True)
        if key is not None:
            key_pair(key)
    except RankscopeError as error:
        return _problem(str(error), _SAME_KEY)
    return _handshake(text, endpoint, key, timeout_s)


def _problem(detail: str, advice: str) -> Check:
    return Check("endpoint", "problem", detail, advice)


def _check_folder(folder: str) -> Check:
    if not folder:
        return _problem("file:// names no folder", _FORMS)
    path = Path(folder).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return Check("endpoint", "ok", f"message files can be written to {path}")
    return _problem(f"{nearest} is not a folder that this user can write to", "Choose another.")


def _handshake(text: str, endpoint: Endpoint, key: str | None, timeout_s: float) -> Check:
    deadline = time.monotonic() + timeout_s
    context = zmq.Context()
    try:
        publisher = publisher_socket(context, endpoint, key)
        publisher.reconnect_ivl = -1
        publisher.maxmsgsize = 1 << 20
        events = publisher.get_monitor_socket(zmq.EVENT_CONNECTED | zmq.EVENT_CLOSED | _REFUSED)
        publisher.connect(str(endpoint))
        if not events.poll(int(timeout_s * 1000)):
            return _problem(f"{text} did not answer within {timeout_s:g} s", _CHECK_THE_WAY)
        if recv_monitor_message(events)["event"] != zmq.EVENT_CONNECTED:
            return _why_unreachable(text, endpoint, timeout_s)
        poller = zmq.Poller()
        for each in (publisher, events):
            poller.register(each, zmq.POLLIN)
        ready = dict(poller.poll(max(0, int((deadline - time.monotonic()) * 1000))))
        if publisher in ready:
            return _judge_subscription(text, publisher.recv())
        if events in ready:
            detail = f"{text} refused the handshake: the key differs, or it is not a collector"
            return _problem(detail, _SAME_KEY)
        advice = "Check the port. If it is the collector's, that process may be stopped."
        return _problem(f"{text} accepts connections, but asks for no rows", advice)
    finally:
        context.destroy(linger=0)


def _why_unreachable(text: str, endpoint: Endpoint, timeout_s: float) -> Check:
    """ZeroMQ does not say. A plain connection comes second, since a collector would note it."""
    try:
        if isinstance(endpoint, IpcEndpoint):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(timeout_s)
                path = endpoint.path
                connection.connect("\0" + path[1:] if path.startswith("@") else path)
        else:
            socket.create_connection((str(endpoint.address), endpoint.port), timeout_s).close()
    except (ConnectionRefusedError, FileNotFoundError):
        advice = "Start `rankscope collect` there. For other hosts it must listen beyond loopback."
        return _problem(f"nothing listens at {text}", advice)
    except OSError as error:
        return _problem(f"{text} cannot be reached: {error.strerror or error}", _CHECK_THE_WAY)
    return _problem(f"{text} took only the second of two connections", "Try again.")


def _judge_subscription(text: str, frame: bytes) -> Check:
    if frame == b"\x01" + ACKED_TOPIC:
        return Check("endpoint", "ok", f"a collector answers at {text}")
    if (b"\x01" + ACKED_TOPIC.replace(b"acked", b"data")).startswith(frame):
        advice = "Rows are delivered best effort. `rankscope collect` makes that exactly once."
        return Check("endpoint", "warning", f"a plain subscriber answers at {text}", advice)
    advice = "Check the port, and that both ends have the same version of rankscope."
    return _problem(f"{text} subscribes to other messages than ours", advice)
