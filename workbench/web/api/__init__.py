"""The HTTP routes beside the page: /generate, OpenAI's protocol, /health and /trace."""

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.routing import Route

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.web.api import completions, embeddings, failures, models, native, rerank, responses, transcriptions


def add_routes(app: FastAPI, chat: ChatService) -> None:
    failures.install(app, Policy(chat.settings))
    paths = []
    for protocol in (native, completions, responses, embeddings, rerank, transcriptions, models):
        router = protocol.router(chat)
        app.include_router(router, responses=failures.DOCUMENTED)
        # The page is mounted at the root, and would otherwise answer a wrong method with its own 404.
        for route in router.routes:
            assert isinstance(route, APIRoute)
            app.router.routes.append(Route(route.path, failures.wrong_method(route.methods or ())))
            paths.append(route.path)
    known = [path for path in paths if path.startswith("/v1/") and "{" not in path]
    for path in ("/v1", "/v1/{rest:path}"):
        app.router.routes.append(Route(path, failures.unknown_path(known)))
