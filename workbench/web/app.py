"""The whole web application: the routes, and the page in each language."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI

from workbench.chat.exchange import LiveReplies
from workbench.chat.question_log import QuestionLog
from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.errors import reported
from workbench.settings import Settings
from workbench.web.api import add_routes
from workbench.web.downloads import Downloads
from workbench.web.gradio_compat.gate import GradioGate
from workbench.web.gradio_compat.pages import limit_pages, upload_folder
from workbench.web.gradio_compat.uploads import Uploads
from workbench.web.guard import Guard
from workbench.web.i18n import LANGUAGES
from workbench.web.interface import TABS, build_interface, page_maker
from workbench.web.mounting import mount_pages
from workbench.web.tabs.chat import SCRIPTS, feedback, speech
from workbench.web.tabs.chat import routes as chat_routes

_SWEEP_SECONDS = 5


def create_app(settings: Settings, tabs: Collection[str] = TABS, chat: ChatService | None = None) -> FastAPI:
    """The app starts the settings' model loading, unless it is given a `chat` that has already been started."""
    service, downloads = chat or ChatService(settings), Downloads(settings.limits.upload_bytes)
    policy, questions = Policy(settings), QuestionLog(settings)
    uploads = Uploads(settings, upload_folder())
    replies = LiveReplies(service, questions if policy.keeps_questions else None)

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for kept in (uploads, downloads, sessions, replies, questions):
                try:
                    kept.sweep()
                except Exception as error:  # noqa: BLE001 - the others, and later rounds, must still be swept
                    reported(error)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if settings.model and not chat:
            service.start_loading(settings.model)
        sweeping = asyncio.create_task(sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            replies.close()
            service.close()
            uploads.close()

    app = FastAPI(title=settings.title, lifespan=lifespan, docs_url=None, redoc_url=None)
    add_routes(app, service)
    app.get("/downloads/{token}", include_in_schema=False)(downloads.take)
    make_page = cache(page_maker(settings, service, downloads))
    if "chat" in tabs and "chat" in settings.shown_tabs:
        SCRIPTS.add_route(app)
        for language in LANGUAGES if settings.language == "auto" else [settings.language]:
            app.include_router(chat_routes.router(make_page(language), replies))
            app.include_router(speech.router(make_page(language)))
            if policy.keeps_questions:
                app.include_router(feedback.router(make_page(language), questions))
    mount_pages(app, settings, lambda language: build_interface(make_page(language), tabs))
    sessions = limit_pages(app, settings, uploads.folder)
    app.state.chat, app.state.uploads, app.state.sessions = service, uploads, sessions
    gate = GradioGate(policy, uploads, sessions)
    app.add_middleware(Guard, settings=settings, gate=gate.admit)  # last, so outermost
    return app
