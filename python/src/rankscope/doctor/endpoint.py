"""Whether a process on this host could deliver its rows.

It connects as a publisher does, and only listens. It sends no message, so it is never a source.
"""

from __future__ import annotations

import os
import socket
import time
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from rankscope.collect.endpoint import Endpoint, IpcEndpoint, check_access, parse_endpoint
from rankscope.collect.listener import key_pair
from rankscope.doctor.check import Check
from rankscope.errors import RankscopeError
from rankscope.wire.message import ACKED_TOPIC

_FORMS = "Use tcp://HOST:PORT, HOST:PORT, ipc://PATH or file://FOLDER."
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
        keys = None if key is None else key_pair(key)
    except RankscopeError as error:
        return _problem(str(error), _SAME_KEY)
    return _handshake(text, endpoint, keys, timeout_s)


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


def _handshake(
    text: str, endpoint: Endpoint, keys: tuple[bytes, bytes] | None, timeout_s: float
) -> Check:
    deadline = time.monotonic() + timeout_s
    context = zmq.Context()
    try:
        publisher = context.socket(zmq.XPUB)
        publisher.ipv6 = "[" in str(endpoint)
        publisher.reconnect_ivl = -1
        publisher.maxmsgsize = 1 << 20
        if keys is not None:
            publisher.curve_secretkey, publisher.curve_publickey = keys
            publisher.curve_serverkey = keys[1]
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
