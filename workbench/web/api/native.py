"""The workbench's own routes."""

from collections.abc import Iterator

from fastapi import APIRouter
from starlette.responses import JSONResponse, Response

from workbench.chat.contract import Event, Finished, Reasoning, Text
from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.errors import WorkbenchError
from workbench.web.api.bodies import GenerateBody
from workbench.web.api.failures import describe
from workbench.web.api.streaming import STREAMS, Payload, StreamedReply


def router(chat: ChatService) -> APIRouter:
    routes, policy = APIRouter(), Policy(chat.settings)

    @routes.post("/generate", response_class=Response, responses=STREAMS)
    async def generate(body: GenerateBody) -> Response:
        """Stream the reply to one user turn."""
        return StreamedReply(
            chat.submit(body.to_request()), policy, _tokens, with_error={"token": "", "finish_reason": "error"}
        )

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
    def trace() -> Response:
        """The engine's step log, which `workbench trace` reads."""
        disposition = {"Content-Disposition": 'attachment; filename="workbench-steps.jsonl"'}
        return Response(chat.step_log(), media_type="application/x-ndjson", headers=disposition)

    return routes


def _tokens(event: Event) -> Iterator[Payload]:
    if isinstance(event, Text):
        yield {"token": event.text}
    elif isinstance(event, Reasoning):
        yield {"token": "", "reasoning_content": event.text}
    elif isinstance(event, Finished):
        yield {"token": "", **event.summary()}
