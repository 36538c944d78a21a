"""The HTTP routes beside the page: /generate, OpenAI's protocol, /health and /trace."""

from fastapi import FastAPI

from workbench.chat.service import ChatService
from workbench.policy import Policy
from workbench.web.api import failures, native, openai


def add_routes(app: FastAPI, chat: ChatService) -> None:
    failures.install(app, Policy(chat.settings))
    app.include_router(native.router(chat), responses=failures.DOCUMENTED)
    app.include_router(openai.router(chat), responses=failures.DOCUMENTED)
