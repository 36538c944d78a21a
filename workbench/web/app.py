"""The whole web application: the routes, and the page in each language."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

import gradio as gr
from fastapi import FastAPI

from workbench.chat.service import ChatService
from workbench.settings import Settings
from workbench.web.downloads import Downloads
from workbench.web.interface import TABS, build_interface

STATIC = Path(__file__).parent / "static"


def create_app(settings: Settings, tabs: Collection[str] = TABS) -> FastAPI:
    chat, downloads = ChatService(settings), Downloads()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if settings.model:
            chat.start_loading(settings.model)
        yield
        chat.close()

    app = FastAPI(title=settings.title, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.chat = chat
    app.get("/downloads/{token}", include_in_schema=False)(downloads.take)
    language = "en" if settings.language == "auto" else settings.language
    gr.mount_gradio_app(
        app,
        build_interface(settings, language, chat, downloads, tabs),
        "/",
        theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate"),
        css_paths=sorted(STATIC.glob("*.css")),
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,  # the Node proxy of server-side rendering would swallow our routes
        show_error=False,
        max_file_size=settings.limits.upload_bytes,
    )
    return app
