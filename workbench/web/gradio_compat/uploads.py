"""Visitors' uploads: whose each one is, and how many bytes of them are kept, for how long."""

import json
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, NotAllowedError
from workbench.settings import Settings

# All uploads together may take this many times the limit for one.
KEPT_UPLOADS = 4
_MOST_FILES = 10_000
_FORM_OVERHEAD = 64_000
_STALLED_SECONDS = 300


@dataclass
class _Upload:
    size: int
    used: float
    unclaimed: int = 0
    """Times it was uploaded and not yet named in a call. Gradio gives equal files one path."""
    sessions: set[str] = field(default_factory=set)


class Uploads:
    """Used from the event loop only. An upload belongs to the first browser session that names it."""

    def __init__(self, settings: Settings, gradio_folder: Path) -> None:
        gradio_folder.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="uploads-", dir=gradio_folder))
        """Gradio writes an upload here as a loose file, and moves it to a subfolder once it is whole."""
        self._limit = settings.limits.upload_bytes
        self._keep_seconds = 24 * 3600 if settings.active_profile == "local" else 3600
        self._files: dict[str, _Upload] = {}
        self._arriving = 0

    def receiver(self, headers: Headers, gradio: ASGIApp) -> ASGIApp:
        """Make room for an upload, or refuse it before a byte is read."""
        declared = headers.get("content-length", "")
        if not declared.isdecimal() or "transfer-encoding" in headers:
            raise LimitError("An upload must state its length. Send it with a Content-Length header.")
        size = int(declared)
        if size > self._limit + _FORM_OVERHEAD:
            raise LimitError(
                "The upload is over the limit of {limit}. Give a smaller file.", limit=format_bytes(self._limit)
            )
        taken = self._arriving + self._sweep_loose()
        if taken and taken + size > KEPT_UPLOADS * self._limit:
            raise LimitError("Too many large uploads are under way. Try again shortly.")
        self.sweep(room_for=taken + size)

        async def receive_upload(scope: Scope, receive: Receive, send: Send) -> None:
            status = 0

            async def note_paths(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                if status == 200 and message.get("body"):
                    self._add(json.loads(message["body"]), size)
                await send(message)

            # Uncompressed, so that the answer can be read here.
            plain = [(name, value) for name, value in scope["headers"] if name != b"accept-encoding"]
            self._arriving += size
            try:
                with suppress(ClientDisconnect):
                    await gradio({**scope, "headers": plain}, receive, note_paths)
            finally:
                self._arriving -= size
                self._sweep_loose()

        return receive_upload

    def claim(self, path: str, session: str) -> None:
        """Refuses a server path, a URL, and another visitor's upload alike."""
        upload = self._files.get(path)
        if upload and session not in upload.sessions and upload.unclaimed:
            upload.unclaimed -= 1
            upload.sessions.add(session)
        if not upload or session not in upload.sessions:
            raise NotAllowedError("That file is not one of your uploads, or it has expired. Upload it again.")
        upload.used = time.monotonic()

    def sweep(self, room_for: int = 0) -> None:
        """Delete what has expired, and then the stalest files until `room_for` more bytes fit."""
        self._sweep_loose()
        total = room_for + sum(upload.size for upload in self._files.values())
        for path, upload in sorted(self._files.items(), key=lambda item: item[1].used):
            fits = total <= KEPT_UPLOADS * self._limit and len(self._files) <= _MOST_FILES
            if fits and upload.used > time.monotonic() - self._keep_seconds:
                return
            total -= self._files.pop(path).size
            Path(path).unlink(missing_ok=True)
            with suppress(OSError):  # an equal file under another name may share the folder
                Path(path).parent.rmdir()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _sweep_loose(self) -> int:
        """Delete what broken uploads left behind. Returns the bytes of the loose files that may still be growing."""
        growing, stalled = 0, time.time() - _STALLED_SECONDS
        for file in self.folder.glob("tmp*"):
            with suppress(OSError):
                if self._arriving and (status := file.stat()).st_mtime > stalled:
                    growing += status.st_size
                else:
                    file.unlink()
        # Gradio also leaves an empty file each time that it hands an upload to a handler.
        for file in self.folder.parent.glob("tmp*"):
            with suppress(OSError):
                if not (status := file.stat()).st_size and status.st_mtime < stalled:
                    file.unlink()
        return growing

    def _add(self, paths: list[str], size: int) -> None:
        for path in paths:
            upload = self._files.setdefault(path, _Upload(size // len(paths), 0))
            upload.unclaimed += 1
            upload.used = time.monotonic()
