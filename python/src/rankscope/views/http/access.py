"""Where the HTTP server listens, and whom it answers."""

from __future__ import annotations

import base64
import errno
import hmac
import ipaddress
import re
import socket

from rankscope.errors import RankscopeError

TOKEN_VARIABLE = "RANKSCOPE_HTTP_TOKEN"

_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w.-]+"
_ADDRESS = re.compile(rf"(?:http://)?(?:({_HOST}|\*)?:)?([0-9]{{1,5}})/?", re.ASCII)
_HOST_HEADER = re.compile(rf"({_HOST})(?::[0-9]{{1,5}})?", re.ASCII)
_TOKEN = re.compile(r"[!-~]+")


def listen(address: str, token: str | None) -> socket.socket:
    """Binds `HOST:PORT`, or a `PORT` on loopback. Port 0 is any free one."""

    def refusal(why: str) -> RankscopeError:
        return RankscopeError(f'cannot serve HTTP on "{address}": {why}')

    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise refusal("expected PORT or HOST:PORT, as in 127.0.0.1:8080")
    host = (match[1] or "127.0.0.1").strip("[]").replace("*", "0.0.0.0")
    try:
        found = socket.getaddrinfo(host, int(match[2]), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise refusal(f'the host "{host}" cannot be resolved') from None
    family, *_, target = min(found, key=lambda entry: entry[0])  # IPv4 first.
    if token is not None and not _TOKEN.fullmatch(token):
        raise refusal("the token must be printable ASCII, with no spaces")
    if token is None and not is_loopback(str(target[0])):
        raise refusal(
            f"other machines could read the run. Set {TOKEN_VARIABLE} to a secret"
            " (`openssl rand -hex 32` makes one), or use 127.0.0.1"
        )
    try:
        return socket.create_server(target, family=family, backlog=128)
    except OSError as error:
        causes = {
            errno.EADDRINUSE: "it is already in use; stop what listens there, or choose another",
            errno.EADDRNOTAVAIL: "this machine has no such address",
        }
        raise refusal(causes.get(error.errno or 0, str(error.strerror))) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def names_loopback(host_header: str) -> bool:
    """A web page that has pointed its own name at 127.0.0.1 still sends that name.

    The port is not checked, since a tunnel changes it.
    """
    match = _HOST_HEADER.fullmatch(host_header)
    return match is not None and is_loopback(match[1].strip("[]"))


def carries_token(authorization: str, token: str) -> bool:
    """As a bearer token or, for browsers, as the password of any user."""
    scheme, _, text = authorization.partition(" ")
    given = text.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("bearer", "basic") and hmac.compare_digest(given, token.encode())
