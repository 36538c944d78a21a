"""The application without its page, for a small box. Nothing that it imports brings in Gradio."""

from fastapi import FastAPI

from workbench.chat.service import ChatService
from workbench.web.api import add_routes
from workbench.web.guard import Guard


def create_routes_app(chat: ChatService) -> FastAPI:
    """The caller starts and closes `chat`."""
    app = FastAPI(title=chat.settings.title, docs_url=None, redoc_url=None)
    add_routes(app, chat)

    @app.get("/", include_in_schema=False)
    async def front_door() -> dict[str, str]:
        return {"message": "This server was started with --no-page. /openapi.json lists its routes."}

    app.add_middleware(Guard, settings=chat.settings)
    return app
