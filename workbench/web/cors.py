"""Letting the pages of the sites that the operator lists call the routes. The workbench's own page stays closed."""

import re

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Scope

from workbench.errors import WorkbenchError
from workbench.settings import Settings

_ROUTES = re.compile(r"/(v1/.*|generate|health|trace)")
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ListedOrigins:
    def __init__(self, settings: Settings) -> None:
        self._origins = {_as_browsers_send_it(origin) for origin in settings.cors_origins}

    def may_call(self, scope: Scope) -> bool:
        origin = Headers(scope=scope).get("origin")
        return bool(origin and self._origins & {origin, "*"} and _ROUTES.fullmatch(scope["path"]))

    def answering(self, app: ASGIApp) -> ASGIApp:
        """Answers preflights itself, since browsers send them without the key. Cookies are not allowed."""
        return CORSMiddleware(
            app,
            allow_origins=sorted(self._origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )


def _as_browsers_send_it(text: str) -> str:
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise WorkbenchError(
            "'{origin}' in cors_origins is not an origin. Give a scheme, a host and any port: http://localhost:3000.",
            origin=text,
        )
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))
