"""OpenAI's list of models."""

import time

from fastapi import APIRouter

from workbench.chat.service import ChatService
from workbench.web.api.failures import UnknownModelError
from workbench.web.api.streaming import Payload


def model_name(chat: ChatService, asked: str | None) -> str:
    name = chat.require_info().model
    if asked and asked not in (name, chat.ref):
        raise UnknownModelError("There is no model called {asked}; {name} is loaded.", asked=asked[:200], name=name)
    return name


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")
    started = int(time.time())

    def card(name: str) -> Payload:
        return {"id": name, "object": "model", "created": started, "owned_by": "workbench"}

    @routes.get("/models")
    async def models() -> Payload:
        return {"object": "list", "data": [card(info.model)] if (info := chat.info) else []}

    @routes.get("/models/{name:path}")
    async def model(name: str) -> Payload:
        return card(model_name(chat, name))

    return routes
