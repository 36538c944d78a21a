"""Narrows Gradio's own routes to those that the page uses, and checks the files that a call names.

Left alone, Gradio serves any upload to anyone who has its path, and downloads a URL given in place of a file.
"""

import json
import re
from collections.abc import Iterator

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from workbench.core.policy import Policy
from workbench.errors import NotAllowedError, WorkbenchError
from workbench.web.gradio_compat.sessions import Sessions
from workbench.web.gradio_compat.uploads import Uploads
from workbench.web.request_body import read_body, replay

_API = "/gradio_api/"
_USED = re.compile(
    r"(queue/(join|data|status)|(heartbeat|run|api|call)/.*|info|upload|upload_progress|cancel|reset|app_id"
    r"|openapi\.json)/?"
)


class GradioGate:
    def __init__(self, policy: Policy, uploads: Uploads, sessions: Sessions) -> None:
        self._policy = policy
        self._uploads = uploads
        self._sessions = sessions

    async def admit(self, request: Request, app: ASGIApp) -> tuple[ASGIApp, Receive]:
        """The application that should answer the request, and the source from which it reads the body."""
        path = request.scope["path"]
        route = path.partition(_API)[2]
        if _API in path and not _USED.fullmatch(route):
            raise NotAllowedError("This server does not offer that route.")
        if request.method == "POST" and route.rstrip("/") == "upload":
            self._policy.check_upload()
            return self._uploads.receiver(request.headers, app), request.receive
        body = await read_body(request, self._policy.settings.limits.request_bytes)
        if route and body:
            self._check_files(body)
        return self._noting_presence(path, app), replay(body, request.receive)

    def _noting_presence(self, path: str, gradio: ASGIApp) -> ASGIApp:
        session = path.partition(f"{_API}heartbeat/")[2]

        async def heartbeat(scope: Scope, receive: Receive, send: Send) -> None:
            with self._sessions.present(session):
                await gradio(scope, receive, send)

        return heartbeat if session else gradio

    def _check_files(self, body: bytes) -> None:
        try:
            call = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise WorkbenchError("The body must be a JSON object, sent as application/json.") from error
        for file in _files_named(call):
            self._uploads.claim(file, str(call.get("session_hash")) if isinstance(call, dict) else "")


def _files_named(call: object) -> Iterator[str]:
    """Gradio takes any object with a `path` for a file."""
    pending = [call]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if isinstance(value.get("path"), str):
                yield value["path"]
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
