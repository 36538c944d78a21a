"""HTTP to one server. Every failure leaves here as a WorkbenchError that holds no secret."""

import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx
import msgspec

from workbench.engines.remote import failures
from workbench.engines.remote.address import Address
from workbench.errors import WorkbenchError
from workbench.settings import is_loopback

_CONNECT_SECONDS = 10.0
_MOST_BYTES = 32_000_000


class Client:
    """A bare transport is used, since httpx's client logs each address, query and all. It follows no redirect."""

    def __init__(self, address: Address, *, direct: bool) -> None:
        self.address = address
        url = address.bases[0]
        direct = direct or is_loopback(url.host) or bool(urllib.request.proxy_bypass(url.host))
        proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        # No connection is kept: one that the server has closed meanwhile would fail the next request.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        try:
            self._transport = httpx.AsyncHTTPTransport(proxy=proxy, limits=limits)
        except (ImportError, OSError, ValueError, httpx.InvalidURL):
            raise WorkbenchError(
                "The network settings cannot be used. Check HTTP_PROXY, HTTPS_PROXY and SSL_CERT_FILE."
            ) from None

    @asynccontextmanager
    async def open(self, base: httpx.URL, route: str, body: Any = None) -> AsyncIterator[httpx.Response]:
        """A 200 response whose body is still to be read. Leaving the block closes the connection."""
        request = httpx.Request(
            "GET" if body is None else "POST",
            base.copy_with(path=f"{base.path.rstrip('/')}/{route}"),
            headers=self.address.headers,
            json=body,
            extensions={"timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS).as_dict()},
        )
        try:
            response = await self._transport.handle_async_request(request)
            try:
                if response.status_code != 200:
                    raise failures.refusal(self.address, response.status_code, await self.read(response))
                yield response
            finally:
                await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise failures.unreachable(self.address, error) from None
        except httpx.HTTPError:
            raise failures.connection_cut(self.address) from None

    async def read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async for part in response.aiter_bytes():
            body += part
            if len(body) > _MOST_BYTES:
                raise failures.wrong_protocol(self.address)
        return bytes(body)

    async def each_event(self, response: httpx.Response, handle: Callable[[bytes], None]) -> bool:
        """Pass on the data of each server-sent event. Returns whether the stream was ended by [DONE]."""
        # Split as bytes: httpx's lines also break at U+2028, which a reply may hold.
        pending = b""
        async for part in response.aiter_bytes():
            *lines, pending = (pending + part).replace(b"\r", b"\n").split(b"\n")
            if len(pending) > _MOST_BYTES:
                raise failures.wrong_protocol(self.address)
            for line in lines:
                field, _, data = line.partition(b":")
                if field == b"error":  # as older llama-server builds send it
                    raise failures.refusal(self.address, 200, data)
                if field == b"data" and data.strip() == b"[DONE]":
                    return True
                if field == b"data" and data.strip():
                    handle(data)
        return pending.split() == [b"data:", b"[DONE]"]

    def decode(self, data: bytes, kind: type[Any]) -> Any:
        try:
            return msgspec.json.decode(data.decode(errors="replace"), type=kind, strict=False)
        except (ValueError, RecursionError):
            raise failures.wrong_protocol(self.address) from None
