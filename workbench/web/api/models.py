"""OpenAI's list of models."""

import time

from fastapi import APIRouter

from workbench.chat.service import ChatService
from workbench.web.api.streaming import Payload


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")
    started = int(time.time())

    def card(name: str) -> Payload:
        return {"id": name, "object": "model", "created": started, "owned_by": "workbench"}

    @routes.get("/models")
    async def models() -> Payload:
        return {"object": "list", "data": [card(name) for name in chat.model_names()]}

    @routes.get("/models/{name:path}")
    async def model(name: str) -> Payload:
        return card(chat.model_name(name))

    return routes
