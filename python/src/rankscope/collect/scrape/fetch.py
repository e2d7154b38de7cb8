"""One HTTP request to an exporter, with every failure put into words that hold no secret."""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
from http.client import responses

import aiohttp

from rankscope.collect.scrape.exposition import Exposition, ScrapeError
from rankscope.collect.scrape.target import Target, without_secrets

_CHUNK_BYTES = 32 << 10


def new_client() -> aiohttp.ClientSession:
    """It ignores proxy variables and .netrc: a request goes to the address given and no other."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept": "text/plain; version=0.0.4", "Accept-Encoding": "identity"},
    )


async def fetch(
    client: aiohttp.ClientSession, target: Target, reply: Exposition, timeout_s: float
) -> None:
    """Fills `reply`, or raises `ScrapeError`. aiohttp's own messages would repeat the URL."""
    try:
        await asyncio.wait_for(_fetch(client, target, reply), timeout_s)
    except asyncio.TimeoutError:
        raise ScrapeError(f"timed out: no complete answer in {timeout_s:g} s") from None
    except aiohttp.ClientConnectorCertificateError:
        raise ScrapeError("its TLS certificate is not trusted; set SSL_CERT_FILE") from None
    except aiohttp.ClientConnectorError as error:
        raise ScrapeError(f"cannot connect: {_cause(error.os_error)}") from None
    except aiohttp.ClientResponseError:
        raise ScrapeError("the answer is not HTTP; check the port and the scheme") from None
    except aiohttp.ClientPayloadError:
        raise ScrapeError("the reply was cut short") from None
    except (aiohttp.ClientConnectionError, OSError):
        raise ScrapeError("the connection was closed with no answer") from None


async def _fetch(client: aiohttp.ClientSession, target: Target, reply: Exposition) -> None:
    headers = {"Authorization": target.authorization} if target.authorization else {}
    async with client.get(target.request_url, headers=headers, allow_redirects=False) as response:
        status = f"HTTP {response.status} {responses.get(response.status, '')}".strip()
        if location := response.status // 100 == 3 and response.headers.get("Location"):
            shown = ascii(without_secrets(location))
            raise ScrapeError(f"redirected ({status}) to {shown}; redirects are not followed")
        if response.status != 200:
            raise ScrapeError(f"answered {status}")
        async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
            reply.feed(chunk)
            await asyncio.sleep(0)  # Lets other endpoints, and the collector's thread, have a turn.
        reply.finish()
        reply.is_markup |= response.content_type == "text/html"


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    if isinstance(error, ssl.SSLError):
        return "TLS failed; check the scheme"
    return os.strerror(error.errno).lower() if error.errno else "no address of the host answers"
