"""Serves a folder of JavaScript modules as they are, so that nothing has to build them."""

import hashlib
from pathlib import Path

from fastapi import FastAPI
from starlette.responses import Response

_KEEP_FOR_GOOD = {"Cache-Control": "private, max-age=31536000, immutable"}


class Modules:
    """The address holds a hash of the modules, so a browser can keep them and still gets an upgrade at once."""

    def __init__(self, folder: Path) -> None:
        self._sources = {path.name: path.read_bytes() for path in sorted(folder.glob("*.js"))}
        self.address = f"/page/scripts/{hashlib.sha256(repr(self._sources).encode()).hexdigest()[:16]}"

    def add_route(self, app: FastAPI) -> None:
        @app.get(self.address + "/{name}", include_in_schema=False)
        async def module(name: str) -> Response:
            if name not in self._sources:
                return Response(status_code=404)
            return Response(self._sources[name], media_type="text/javascript", headers=_KEEP_FOR_GOOD)
