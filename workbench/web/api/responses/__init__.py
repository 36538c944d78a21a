"""OpenAI's Responses protocol."""

from functools import partial

from fastapi import APIRouter
from starlette.responses import Response

from workbench.chat.service import ChatService
from workbench.web.api.responses.body import ResponsesBody
from workbench.web.api.responses.memory import ResponseMemory
from workbench.web.api.responses.writer import ResponseWriter
from workbench.web.api.streaming import STREAMS, Answer


def router(chat: ChatService) -> APIRouter:
    routes, memory = APIRouter(prefix="/v1"), ResponseMemory()

    @routes.post("/responses", responses=STREAMS)
    async def responses(body: ResponsesBody) -> Response:
        items = memory.conversation(body.previous_response_id, body.items())
        request = body.to_request(items)
        keep = None if body.store is False else partial(memory.keep, items)
        writer = ResponseWriter(body.echo(), chat.model_name(body.model), body.namespaced(), keep)
        return Answer(chat, [request], writer, stream=body.stream, model=body.model)

    return routes
