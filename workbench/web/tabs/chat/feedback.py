"""The route behind "Did this help?": `POST helped` with the reply's key and `{"helped": true}` or false.

It exists only where `Policy.keeps_questions`, and no route reads what is kept.
"""

import asyncio

import msgspec
from fastapi import APIRouter, Request

from workbench.chat.question_log import QuestionLog
from workbench.errors import WorkbenchError
from workbench.web.page import Page
from workbench.web.tabs.chat.routes import ReplyKey


class _Tap(msgspec.Struct):
    helped: bool


def router(page: Page, log: QuestionLog) -> APIRouter:
    routes = APIRouter(prefix=f"/page/{page.t.language}/chat", include_in_schema=False)

    @routes.post("/helped")
    async def rate(request: Request, reply_key: ReplyKey) -> dict[str, object]:
        """A second tap replaces the first."""
        try:
            tap = msgspec.json.decode(await request.body(), type=_Tap)
            return {"kept": await asyncio.to_thread(log.rate, reply_key, helped=tap.helped)}
        except msgspec.MsgspecError as error:
            return {"problem": str(error)}
        except WorkbenchError as error:
            return {"problem": page.policy.shown(page.t(error))}

    return routes
