"""The HTTP routes beside the page: /generate, OpenAI's protocol, /health and /trace."""

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.routing import Route

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.web.api import failures, native, openai


def add_routes(app: FastAPI, chat: ChatService) -> None:
    failures.install(app, Policy(chat.settings))
    for router in (native.router(chat), openai.router(chat)):
        app.include_router(router, responses=failures.DOCUMENTED)
        # The page is mounted at the root, and would otherwise answer a wrong method with its own 404.
        for route in router.routes:
            assert isinstance(route, APIRoute)
            app.router.routes.append(Route(route.path, failures.wrong_method(route.methods or ())))
