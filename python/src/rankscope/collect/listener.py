"""The collector's sockets: the bound XSUB socket, and the check of each connection's key."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
import socket
import stat
import struct
from typing import cast

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from rankscope.collect.endpoint import Endpoint, IpcEndpoint, TcpEndpoint, bad_key
from rankscope.errors import RankscopeError
from rankscope.wire.message import ACKED_TOPIC, MAX_MESSAGE_BYTES

_MAX_FRAMES_KEPT = 4

_WRONG_KEY = (
    "key",
    "refused a connection whose key does not match: set RANKSCOPE_KEY to the same value for the"
    " collector and the job, or for neither",
)
# When only one side has a key, it is chance which of them hangs up first.
_HUNG_UP = (
    "handshake",
    "a connection ended during its handshake: RANKSCOPE_KEY is set on one side only, or it was"
    " a probe of the port, or a process that died or gave up waiting",
)
_FAILED_HANDSHAKES: dict[int, tuple[str, str]] = {
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: _WRONG_KEY,
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: _WRONG_KEY,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: _HUNG_UP,
}


class Listener:
    """Use from one thread at a time. Publishers send nothing until `subscribe` is called."""

    def __init__(self, endpoint: Endpoint, key: str | None) -> None:
        self._context = zmq.Context()
        self._context.linger = 0
        self._socket = self._context.socket(zmq.XSUB)
        self._gate: zmq.Socket[bytes] | None = None
        self._public_key = b""
        try:
            self._configure(key)
            self.endpoint = self._bind(endpoint)
        except BaseException:
            self._context.destroy()
            raise
        self._poller = zmq.Poller()
        for each in (self._socket, self._gate, self._handshakes):
            if each is not None:
                self._poller.register(each, zmq.POLLIN)

    def _configure(self, key: str | None) -> None:
        # Short queues keep a stalled collector small, and heartbeats fresh under overload.
        self._socket.rcvhwm = 4
        self._socket.sndhwm = 4
        self._socket.backlog = 4096
        # A message somewhat over the limit is read, so that it can be counted. Beyond this,
        # libzmq closes the connection before it allocates anything.
        self._socket.maxmsgsize = 4 * MAX_MESSAGE_BYTES
        self._socket.tcp_keepalive = 1  # Frees the connections of hosts that vanished.
        self._socket.tcp_keepalive_idle = 60
        self._socket.monitor("inproc://handshakes", sum(_FAILED_HANDSHAKES))
        self._handshakes = self._context.socket(zmq.PAIR)
        self._handshakes.rcvhwm = 0  # A full queue would block libzmq's I/O thread.
        self._handshakes.connect("inproc://handshakes")
        if key is None:
            return
        self._socket.curve_secretkey, self._public_key = key_pair(key)
        self._socket.curve_server = True
        # Without this gate (ZAP), knowing the public key would be enough to connect.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")

    def _bind(self, endpoint: Endpoint) -> Endpoint:
        if isinstance(endpoint, IpcEndpoint):
            _check_path_is_free(endpoint)
        else:
            self._socket.ipv6 = endpoint.address.version == 6
        try:
            self._socket.bind(str(endpoint))
        except zmq.ZMQError as error:
            raise _cannot_bind(endpoint, error.errno or errno.EINVAL) from None
        if isinstance(endpoint, TcpEndpoint):
            port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
            return dataclasses.replace(endpoint, port=int(port))
        return endpoint

    def subscribe(self) -> None:
        """Makes every publisher, now or later, send all that it has not had acknowledged."""
        self._socket.send(b"\x01" + ACKED_TOPIC)

    def broadcast(self, beacon: bytes) -> None:
        self._socket.send(beacon)

    def wait(self, timeout_ns: int) -> bool:
        """Whether there is something to do. Allows libzmq's thread at least 1 ms to deliver."""
        return bool(self._poller.poll(max(1, -(-timeout_ns // 1_000_000))))

    def receive(self) -> list[bytes] | None:
        """The frames of the next message, if one is waiting."""
        receive = self._socket.recv
        try:
            frame = receive(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return None
        frames = [frame.bytes]
        while frame.more:
            frame = receive(copy=False)
            if len(frames) < _MAX_FRAMES_KEPT:
                frames.append(frame.bytes)
        return frames

    def check_keys(self) -> dict[str, str]:
        """Answers waiting connections. Returns notes on those that failed since the last call."""
        while self._gate is not None and _has_message(self._gate):
            request = self._gate.recv_multipart()
            status = b"200" if request[5:] == [b"CURVE", self._public_key] else b"400"
            self._gate.send_multipart([request[0], request[1], status, b"", b"", b""])
        failures = set()
        while _has_message(self._handshakes):
            event = parse_monitor_message(self._handshakes.recv_multipart())["event"]
            failures.add(_FAILED_HANDSHAKES[event])
        return dict(failures)

    def close(self) -> None:
        self._socket.monitor(None, 0)
        self._context.destroy(linger=100)  # Time for the last acknowledgements to leave.
        if isinstance(self.endpoint, IpcEndpoint):
            with contextlib.suppress(OSError):
                os.unlink(self.endpoint.path)


def key_pair(key: str) -> tuple[bytes, bytes]:
    """The secret and public CURVE keys that both ends use."""
    if not zmq.has("curve"):
        raise RankscopeError("RANKSCOPE_KEY is set, but this pyzmq was built without CURVE")
    try:
        secret = bytes.fromhex(key) if len(key) == 64 else z85.decode(key.encode())
    except struct.error:
        raise bad_key() from None
    return secret, z85.decode(zmq.curve_public(z85.encode(secret)))


def publisher_socket(
    context: zmq.Context[zmq.Socket[bytes]], endpoint: Endpoint, key: str | None
) -> zmq.Socket[bytes]:
    """One that can connect to a collector as a source does."""
    keys = None if key is None else key_pair(key)
    publisher = context.socket(zmq.XPUB)
    publisher.linger = 0
    publisher.ipv6 = "[" in str(endpoint)
    if keys is not None:
        publisher.curve_secretkey, publisher.curve_publickey = keys
        publisher.curve_serverkey = keys[1]
    return publisher


def _has_message(source: zmq.Socket[bytes]) -> bool:
    return bool(cast(int, source.get(zmq.EVENTS)) & zmq.POLLIN.value)


def _check_path_is_free(endpoint: IpcEndpoint) -> None:
    """libzmq deletes whatever is at the path, be it a document or another collector's socket."""
    try:
        mode = os.lstat(endpoint.path).st_mode
    except OSError:
        return
    if not stat.S_ISSOCK(mode):
        raise RankscopeError(f"cannot listen on {endpoint}: the path exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(endpoint.path) != errno.ECONNREFUSED:
            raise _cannot_bind(endpoint, errno.EADDRINUSE)


def _cannot_bind(endpoint: Endpoint, code: int) -> RankscopeError:
    why = {
        errno.EADDRINUSE: "it is already in use; stop what listens there, or choose another",
        errno.EADDRNOTAVAIL: "this machine has no such address",
        errno.ENODEV: "this machine has no such address",
    }.get(code, zmq.strerror(code))
    return RankscopeError(f"cannot listen on {endpoint}: {why}")
