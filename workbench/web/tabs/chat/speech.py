"""What the microphone's script asks of the server. Like the tab's other routes, these are the page's own."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse

from workbench.chat.hearing import Hearing
from workbench.errors import WorkbenchError
from workbench.web.page import Page


def router(page: Page) -> APIRouter:
    routes = APIRouter(prefix=f"/page/{page.t.language}/chat", include_in_schema=False)
    hearing, t = Hearing(page.chat), page.t
    words = {
        "speak": t("Speak"),
        "done": t("Done speaking"),
        "cancel": t("Cancel"),
        "listening": t("Listening. Speak now."),
        "working": t("Writing down your words"),
        "nothing": t("No words were heard. Press the microphone and speak again."),
        "insecure": t(
            "The browser allows a microphone only over HTTPS, or on the device itself. "
            "This page came over plain HTTP, so type your question."
        ),
        "denied": t("The browser does not allow this page to use the microphone. Allow it in the site's settings."),
        "missing": t("No microphone was found. Connect one, or type your question."),
        "failed": t("The microphone could not be started. Another program may be using it."),
        "unreachable": t("The server did not answer. Speak again in a moment."),
    }

    @routes.get("/speech")
    def offer() -> JSONResponse:
        return JSONResponse({"words": words} if hearing.find_model() else {}, headers={"Cache-Control": "no-store"})

    @routes.post("/speech")
    async def transcribe(request: Request) -> dict[str, Any]:
        """The body is a recording. An empty one says that a recording has begun."""
        try:
            if not (recording := await request.body()):
                await asyncio.to_thread(hearing.warm_up)
                return {}
            model = await asyncio.to_thread(hearing.require_model)
            with page.chat.submit(hearing.request(recording), model) as reply:
                async for _ in reply:
                    pass
            return {"text": reply.completion.text}
        except WorkbenchError as error:
            return {"problem": page.policy.shown(t(error))}

    return routes
