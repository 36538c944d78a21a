"""The workbench's own routes."""

from collections.abc import Iterator
from typing import Self

from fastapi import APIRouter
from starlette.responses import JSONResponse, Response

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.engines.events import Event, Finished, Reasoning, Text, Verdict
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError
from workbench.web.api.bodies import Options
from workbench.web.api.failures import describe
from workbench.web.api.streaming import STREAMS, Answer, Payload, Writer


class GenerateBody(Options):
    prompt: str
    max_tokens: int | None = 1024
    temperature: float | None = 0.6
    top_p: float | None = 0.9

    def under(self, chat: ChatService) -> Self:
        """The operator's defaults, and then the model's, go before this route's own."""
        of_model = chat.info.sampling.given() if chat.info else {}
        left_open = {"max_tokens", "temperature", "top_p"} - self.model_fields_set
        defaults = {name: of_model[name] for name in left_open if name in of_model}
        defaults_of_operator = {name: None for name in left_open if getattr(chat.settings, name) is not None}
        return self.model_copy(update=defaults | defaults_of_operator)

    def to_request(self) -> ChatRequest:
        if not self.prompt.strip():
            raise InvalidRequestError("The prompt is empty. Write something for the model to continue.")
        return self._request(messages=(Turn("user", self.prompt),))


def router(chat: ChatService) -> APIRouter:
    routes, policy = APIRouter(), Policy(chat.settings)

    @routes.post("/generate", response_class=Response, responses=STREAMS)
    async def generate(body: GenerateBody) -> Response:
        """Stream the reply to one user turn."""
        return Answer(chat, [body.under(chat).to_request()], _TokenWriter(), stream=True)

    @routes.get("/health")
    async def health() -> Response:
        """200 once the model answers; until then 503, with the reason."""
        try:
            chat.check_ready()
        except WorkbenchError as error:
            _, body = describe(error, policy.without_folders)  # in any profile, since it needs no key
            return JSONResponse({"status": "unavailable", "reason": body["error"]["message"], **body}, 503)
        return JSONResponse({"status": "ok"})

    @routes.get("/trace", response_class=Response, responses={200: {"content": {"application/x-ndjson": {}}}})
    def trace(previous: bool = False) -> Response:
        """The engine's step log, which `workbench trace` reads. `previous` asks for that of the model before."""
        steps = chat.require_previous_steps() if previous else chat.latest_steps()
        disposition = {"Content-Disposition": 'attachment; filename="workbench-steps.jsonl"'}
        return Response(steps.log, media_type="application/x-ndjson", headers=disposition)

    return routes


class _TokenWriter(Writer):
    """Every event has a `token`, so that a client can join them without looking further."""

    def chunks(self, index: int, event: Event) -> Iterator[Payload]:
        if isinstance(event, Text):
            yield {"token": event.text}
        elif isinstance(event, Reasoning):
            yield {"token": "", "reasoning_content": event.text}
        elif isinstance(event, Verdict | Finished):
            yield {"token": "", **event.summary()}

    def failure(self, body: Payload) -> Iterator[Payload]:
        yield {"token": "", "finish_reason": "error"} | body
