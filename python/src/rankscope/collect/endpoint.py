"""Where the collector listens, and who may connect."""

from __future__ import annotations

import ipaddress
import re
import socket
from dataclasses import dataclass

from rankscope.errors import RankscopeError

_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w.-]+"
_HOST_AND_PORT = re.compile(rf"({_HOST}|\*):([0-9]{{1,5}}|\*)", re.ASCII)
_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")
_HEX_KEY = re.compile("[0-9a-fA-F]{64}")
_MAX_IPC_PATH_BYTES = 107


@dataclass(frozen=True)
class TcpEndpoint:
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int  # 0 asks for any free port.

    @property
    def is_local(self) -> bool:
        return self.address.is_loopback

    def __str__(self) -> str:
        return f"tcp://{_bracket(str(self.address))}:{self.port}"


@dataclass(frozen=True)
class IpcEndpoint:
    path: str

    @property
    def is_local(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"ipc://{self.path}"


Endpoint = TcpEndpoint | IpcEndpoint


def parse_endpoint(text: str) -> Endpoint:
    """Reads `tcp://host:port`, `host:port` or `ipc://path`, and resolves the host."""
    scheme, separator, rest = text.partition("://")
    if not separator:
        scheme, rest = "tcp", text
    if scheme == "ipc":
        if not 0 < len(rest.encode(errors="replace")) <= _MAX_IPC_PATH_BYTES or "\0" in rest:
            raise _bad(text, f"the path must have 1 to {_MAX_IPC_PATH_BYTES} bytes")
        return IpcEndpoint(rest)
    if scheme != "tcp":
        raise _bad(text, f'unknown scheme "{scheme}"; use tcp://HOST:PORT or ipc://PATH')
    match = _HOST_AND_PORT.fullmatch(rest)
    if not match:
        raise _bad(text, "expected HOST:PORT, as in tcp://127.0.0.1:5555")
    host = "0.0.0.0" if match[1] == "*" else match[1].strip("[]")
    port = 0 if match[2] == "*" else int(match[2])
    if port > 65535:
        raise _bad(text, "the port must be from 0 (any free one) to 65535")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise _bad(text, f'the host "{host}" cannot be resolved') from None
    addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
    return TcpEndpoint(min(addresses, key=lambda address: address.version), port)


def advertised(endpoint: Endpoint, host: str | None = None) -> str:
    """The value of RANKSCOPE_ENDPOINT that reaches a collector bound to `endpoint`."""
    if isinstance(endpoint, IpcEndpoint):
        if host is not None:
            raise RankscopeError("--advertise needs a tcp:// endpoint for --listen")
        return str(endpoint)
    if host is None:
        host = socket.gethostname() if endpoint.address.is_unspecified else str(endpoint.address)
    host = _bracket(host.strip("[]"))
    if not re.fullmatch(_HOST, host, re.ASCII) or not _is_name_or_ipv6(host):
        raise RankscopeError(f'--advertise "{host}": expected a host name or address, with no port')
    return f"tcp://{host}:{endpoint.port}"


def check_access(endpoint: Endpoint, key: str | None, insecure: bool) -> None:
    """Refuses a malformed key, and an endpoint that strangers could write to."""
    if key is not None and not (_Z85_KEY.fullmatch(key) or _HEX_KEY.fullmatch(key)):
        raise bad_key()
    if key is None and not insecure and not endpoint.is_local:
        raise RankscopeError(
            f"{endpoint} can be reached from other machines. Set RANKSCOPE_KEY to one secret here"
            " and in the job (`openssl rand -hex 32` makes one), or pass --insecure"
        )


def bad_key() -> RankscopeError:
    return RankscopeError(
        "RANKSCOPE_KEY is neither 64 hex digits nor 40 characters of Z85;"
        " `openssl rand -hex 32` makes a key"
    )


def _is_name_or_ipv6(host: str) -> bool:
    try:
        return not host.startswith("[") or bool(ipaddress.IPv6Address(host.strip("[]")))
    except ValueError:
        return False


def _bracket(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _bad(text: str, why: str) -> RankscopeError:
    return RankscopeError(f'cannot listen on "{text}": {why}')
