"""Exports waiting for their visitor's browser: each has an unguessable address that works once."""

import secrets
import tempfile
import threading
import time
from dataclasses import dataclass
from typing import IO
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from workbench.settings import GB

KEEP_SECONDS = 300
MAX_WAITING = 32


@dataclass(frozen=True)
class _Export:
    name: str
    file: IO[bytes]
    size: int
    expires: float


class Downloads:
    def __init__(self, most_bytes: int = GB) -> None:
        """Past `most_bytes` the oldest exports go, but never the only one."""
        self._most_bytes = most_bytes
        self._waiting: dict[str, _Export] = {}
        self._lock = threading.Lock()

    def offer(self, name: str, content: str | bytes) -> str:
        """Keep the content for a few minutes, and return its address."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 - nameless, so that even a kill leaves nothing behind
        size = file.write(content.encode(errors="replace") if isinstance(content, str) else content)
        file.seek(0)
        token = secrets.token_urlsafe(24)
        with self._lock:
            self._waiting[token] = _Export(name, file, size, time.monotonic() + KEEP_SECONDS)
        self.sweep()
        return f"/downloads/{token}"

    def sweep(self) -> None:
        with self._lock:
            for token, export in list(self._waiting.items()):
                count, size = len(self._waiting), sum(one.size for one in self._waiting.values())
                if export.expires < time.monotonic() or count > MAX_WAITING or (count > 1 and size > self._most_bytes):
                    self._waiting.pop(token).file.close()

    def take(self, token: str) -> Response:
        with self._lock:
            export = self._waiting.pop(token, None)
        if export is None:
            return PlainTextResponse("This download has expired. Export it again.", status_code=404)
        return StreamingResponse(
            iter(lambda: export.file.read(1 << 20), b""),
            media_type="application/octet-stream",
            headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(export.name, safe='')}"},
            background=BackgroundTask(export.file.close),
        )
