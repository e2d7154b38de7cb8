"""The argument of `--scrape`. Nothing that may be a secret gets into a message or a `repr`."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote_to_bytes, urlsplit

from rankscope.collect.scrape.amd_dme import AmdDme
from rankscope.collect.scrape.dcgm import Dcgm
from rankscope.collect.scrape.exporter import Exporter
from rankscope.errors import RankscopeError

EXPORTERS: dict[str, type[Exporter]] = {kind.name: kind for kind in (Dcgm, AmdDme)}

_PREFIXES = " or ".join(f"{name}:" for name in EXPORTERS)
_SCHEME_PORTS = {"http": 80, "https": 443}
_PORT = re.compile(r"\d+(?:[/?#]|$)")
_HOST = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|[0-9a-f]*:[0-9a-f:.]+(?:%\w+)?")


@dataclass(frozen=True)
class Target:
    url: str  # Without credentials or query: safe to show.
    host: str
    exporter: str | None  # None: find out from the reply.
    query: str = field(default="", repr=False)
    authorization: str | None = field(default=None, repr=False)

    @property
    def request_url(self) -> str:
        return f"{self.url}?{self.query}" if self.query else self.url

    @property
    def source(self) -> str:
        """The same each time, so that a resumed run goes on with the same source."""
        return hashlib.sha256(self.request_url.encode()).hexdigest()[:16]


def without_secrets(text: str) -> str:
    """For text that may not parse as a URL: drops everything up to an `@`, and any query."""
    before, at, rest = text.rpartition("@")
    if "?" in before:
        return "…"
    return ("…@" if at else "") + re.split("[?#]", rest)[0][:200]


def parse_targets(texts: Iterable[str]) -> list[Target]:
    """One for each endpoint, however often and in whatever spelling it was given."""
    targets: dict[str, Target] = {}
    for text in texts:
        try:
            target = _parse(text.strip())
        except _Refused as cause:
            raise RankscopeError(f"--scrape {without_secrets(text)!r}: {cause}") from None
        known = targets.get(target.request_url, target)
        if known.exporter and target.exporter and known.exporter != target.exporter:
            raise RankscopeError(
                f"--scrape {target.url}: given as both {known.exporter} and {target.exporter};"
                " keep one"
            )
        targets[target.request_url] = replace(
            known,
            exporter=known.exporter or target.exporter,
            authorization=known.authorization or target.authorization,
        )
    return list(targets.values())


class _Refused(Exception):
    pass


def _split_prefix(text: str) -> tuple[str | None, str]:
    word, colon, rest = text.partition(":")
    if not colon or text.startswith("[") or rest.startswith("//") or _PORT.match(rest):
        return None, text  # The word is a scheme, or a host: one may well be called "dcgm".
    if word.lower() in EXPORTERS:
        return word.lower(), rest
    if "@" in text and ":" not in rest.rpartition("@")[0]:
        return None, text  # user:password@host
    raise _Refused(f"unknown prefix; use {_PREFIXES}, or HOST:PORT alone")


def _parse(text: str) -> Target:
    if not text.isprintable() or " " in text:
        raise _Refused("a URL holds no spaces or control characters")
    exporter, rest = _split_prefix(text)
    has_scheme = re.match(r"[\w+.-]+://", rest) is not None
    try:
        parts = urlsplit(rest if has_scheme else f"http://{rest}")
        port = parts.port
    except ValueError:
        raise _Refused("the host or the port is malformed; use HOST:PORT") from None
    if parts.scheme not in _SCHEME_PORTS:
        raise _Refused(f"unknown scheme; use http:// or https://, after {_PREFIXES} if you like")
    if "@" in parts.path + parts.query + parts.fragment:
        raise _Refused("percent-encode any / ? # in a password, and any @ after the host")
    if not parts.hostname or not _HOST.fullmatch(parts.hostname):
        raise _Refused("no valid host; use HOST:PORT")
    if port is None and has_scheme:
        port = _SCHEME_PORTS[parts.scheme]
    elif port is None and exporter:
        port = EXPORTERS[exporter].port
    if not port:
        usual = ", ".join(f"{kind.port} for {name}" for name, kind in EXPORTERS.items())
        raise _Refused(f"no port; use HOST:PORT (usually {usual})")

    authorization = None
    if parts.username is not None:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        authorization = "Basic " + base64.b64encode(pair).decode()
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    url = f"{parts.scheme}://{host}:{port}{parts.path.rstrip('/') or '/metrics'}"
    return Target(url, parts.hostname, exporter, parts.query, authorization)
