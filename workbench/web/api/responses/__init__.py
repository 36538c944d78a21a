"""OpenAI's Responses protocol, without its stored state: each request carries the whole conversation."""

from fastapi import APIRouter
from starlette.responses import Response

from workbench.chat.service import ChatService
from workbench.web.api.responses.body import ResponsesBody
from workbench.web.api.responses.writer import ResponseWriter
from workbench.web.api.streaming import STREAMS, Answer


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.post("/responses", responses=STREAMS)
    async def responses(body: ResponsesBody) -> Response:
        request = body.to_request()
        writer = ResponseWriter(body.echo(), chat.model_name(body.model))
        return Answer(chat, [request], writer, stream=body.stream, model=body.model)

    return routes
