"""OpenAI's protocol for speech to text."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from workbench.chat.hearing import Hearing
from workbench.chat.service import ChatService
from workbench.engines.reply import Completion
from workbench.prompts.request import InvalidRequestError
from workbench.web.api.streaming import Answer, Payload, Writer

_FORMATS = ("json", "text")
_TEXT = {"type": "string"}
_FIELDS = {
    "file": _TEXT | {"format": "binary"},
    "model": _TEXT,
    "language": _TEXT,
    "prompt": _TEXT,
    "response_format": {"enum": _FORMATS},
}
# For /openapi.json. The form is not left to FastAPI, which writes a large file to disk.
_FORM = {"multipart/form-data": {"schema": {"type": "object", "required": ["file"], "properties": _FIELDS}}}


class _FormInMemory(MultiPartParser):
    spool_max_size = sys.maxsize  # the guard has limited the body


def router(chat: ChatService) -> APIRouter:
    routes, hearing = APIRouter(prefix="/v1"), Hearing(chat)

    @routes.post("/audio/transcriptions", openapi_extra={"requestBody": {"required": True, "content": _FORM}})
    async def transcriptions(request: Request) -> Response:
        """The words in a recording. Silence and noise give an empty text."""
        form = await _read_form(request)
        if not isinstance(file := form.get("file"), UploadFile):
            raise InvalidRequestError("{name} is missing. Send the recording as a file of the form.", name="file")
        fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
        if fields.get("response_format", "json") not in _FORMATS:
            raise InvalidRequestError("{name} may be json or text. There are no timestamps.", name="response_format")
        if fields.get("stream", "false").lower() != "false":
            raise InvalidRequestError("{name} is not supported here. Leave it out.", name="stream")
        asked = hearing.request(await file.read(), fields.get("language"), fields.get("prompt", ""))
        model = fields.get("model") or await asyncio.to_thread(hearing.require_model)
        return Answer(chat, [asked], _TextWriter(fields.get("response_format") == "text"), stream=False, model=model)

    return routes


async def _read_form(request: Request) -> FormData:
    try:
        return await _FormInMemory(request.headers, request.stream(), max_files=1, max_fields=32).parse()
    except (MultiPartException, KeyError, ValueError, LookupError) as error:
        raise InvalidRequestError("The body must be a form with one file, sent as multipart/form-data.") from error


@dataclass
class _TextWriter(Writer):
    plain: bool

    def whole(self, completions: Sequence[Completion]) -> Payload:
        return {"text": completions[0].text}

    def response(self, completions: Sequence[Completion]) -> Response:
        return PlainTextResponse(f"{completions[0].text}\n") if self.plain else super().response(completions)
