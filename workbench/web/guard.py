"""What every request passes before it reaches a route or the page: where it is from, its key, and its size."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench.errors import NotAllowedError, WorkbenchError
from workbench.settings import Settings, is_loopback
from workbench.web.api.failures import error_response
from workbench.web.cors import ListedOrigins
from workbench.web.login import Login
from workbench.web.request_body import read_body, replay

# Whatever ends up in the page, the browser asks no other host for anything. Gradio needs inline code and eval.
_CONTENT_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; object-src 'none'; form-action 'self'"


_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "x-original-", "cf-", "true-client-ip", "tailscale-")

Gate = Callable[[Request, ASGIApp], Awaitable[tuple[ASGIApp, Receive]]]


class Guard:
    """A `gate` takes over once the source and the key are checked, and must then limit the request's size itself."""

    def __init__(self, app: ASGIApp, settings: Settings, gate: Gate | None = None) -> None:
        self._app = app
        self._settings = settings
        self._gate = gate
        self._login = Login(settings) if settings.api_key else None
        self._origins = ListedOrigins(settings)
        self._answer_with_cors = self._origins.answering(self._answer)
        # A Space is shown in a frame; an app that can open this machine's files must not be.
        framing = "" if settings.active_profile == "public" else "; frame-ancestors 'self'"
        self._content_policy = _CONTENT_POLICY + framing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif self._origins.may_call(scope):
            await self._answer_with_cors(scope, receive, send)
        else:
            await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.append("Content-Security-Policy", self._content_policy)
                headers.setdefault("X-Content-Type-Options", "nosniff")
            await send(message)

        try:
            handler, receive = await self._admit(Request(scope, receive))
        except WorkbenchError as error:
            handler = error_response(error)
        except ClientDisconnect:
            return
        await handler(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> tuple[ASGIApp, Receive]:
        path = request.scope["path"]
        self._check_source(request)
        if self._login and path != "/health" and (challenge := await self._login.check(request)):
            return challenge, request.receive
        if self._gate:
            return await self._gate(request, self._app)
        body = await read_body(request, self._settings.limits.request_bytes)
        return self._app, replay(body, request.receive)

    def _check_source(self, request: Request) -> None:
        """Keep a foreign web page from driving the app through its owner's browser."""
        settings, host = self._settings, request.headers.get("host", "").lower()
        name = _hostname(f"//{host}")
        if settings.on_loopback and not (is_loopback(name) or name in settings.allowed_hosts):
            raise NotAllowedError("This server does not answer to that host name. Add it to the allowed_hosts setting.")
        if settings.active_profile == "local" and not settings.api_key and not _is_direct(request, name):
            raise NotAllowedError(
                "The local profile opens this machine's files, so through a proxy it needs a key. "
                "Set api_key, or set the profile to public."
            )
        if self._origins.may_call(request.scope):
            return
        origin = request.headers.get("origin", "").lower()
        is_foreign = origin and origin.partition("://")[2] != host and _hostname(origin) not in settings.allowed_hosts
        if is_foreign and (settings.on_loopback or settings.api_key or settings.active_profile != "public"):
            raise NotAllowedError(
                "This server takes no requests from other sites' pages. For the routes, list the site in cors_origins."
            )


def _is_direct(request: Request, host_name: str) -> bool:
    """nginx, left at its defaults, adds no header and rewrites Host. It shows only by speaking HTTP/1.0."""
    is_proxied = request.scope["http_version"] == "1.0" or any(
        name.startswith(_PROXY_HEADERS) for name in request.headers
    )
    return not is_proxied and is_loopback(host_name)


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
