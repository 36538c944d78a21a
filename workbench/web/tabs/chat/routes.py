"""What the tab's scripts ask of the server. These routes are the page's own, and no part of the public interface."""

import asyncio
import json
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from starlette.responses import JSONResponse

from workbench.chat.conversation import Entry, most_picture_bytes, read_conversation
from workbench.chat.exchange import LiveReplies, LiveReply
from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_typed_tools
from workbench.prompts.messages import Picture
from workbench.prompts.pictures import as_small_jpeg
from workbench.prompts.request import DEFAULT_SAMPLING
from workbench.web.page import Page
from workbench.web.tabs.chat import api_address, defaults, gauges
from workbench.web.tabs.chat.transcript import Transcript
from workbench.web.tabs.chat.welcome import questions

# In a header, so that no proxy logs it.
ReplyKey = Annotated[str, Header(min_length=32, max_length=64)]


def router(page: Page, replies: LiveReplies) -> APIRouter:
    """Each POST takes a conversation in its stored form. A mistake is answered with a translated `problem`."""
    routes = APIRouter(prefix=f"/page/{page.t.language}/chat", include_in_schema=False)
    transcript = Transcript(page)

    def problem(error: WorkbenchError) -> dict[str, str]:
        return {"problem": page.policy.shown(page.t(error)), "option": str(error.values.get("name", ""))}

    async def answer(request: Request, work: Callable[[bytes], Any]) -> JSONResponse:
        try:
            return JSONResponse(await asyncio.to_thread(work, await request.body()))
        except WorkbenchError as error:
            return JSONResponse(problem(error))

    def calls_to_answer(entry: Entry) -> list[dict[str, Any]]:
        """A visitor has no results to type."""
        return [] if page.policy.is_kiosk else [call.to_message() for call in entry.whole_calls()]

    def frame(live: LiveReply) -> dict[str, Any]:
        if live.was_refused and live.failure:
            return problem(live.failure)
        entry, rate = transcript.entry(live), live.completion.decode_rate
        shows_speed = page.policy.is_kiosk and page.settings.show_speeds
        return {
            "ended": live.ended,
            "message": entry.to_message(),
            "html": transcript.reply(entry) if live.ended else transcript.growing_reply(live),
            "calls": calls_to_answer(entry) if live.ended else [],
            "speed": gauges.speedometer(page, rate) if rate and shows_speed else "",
        }

    @routes.post("/reply")
    async def start(request: Request, reply_key: ReplyKey) -> JSONResponse:
        body = await request.body()
        try:
            asked = await asyncio.to_thread(lambda: defaults.ready_to_ask(page, read_conversation(body)))
            replies.start(reply_key, asked)
        except WorkbenchError as error:
            return JSONResponse(problem(error))
        return await follow(reply_key, wait=True)

    @routes.get("/reply")
    async def follow(reply_key: ReplyKey, wait: bool = False) -> JSONResponse:
        live = replies.find(reply_key)
        if live and wait:
            await live.next_frame()
        return JSONResponse(frame(live) if live else {"unknown": True}, headers={"Cache-Control": "no-store"})

    @routes.delete("/reply")
    async def stop(reply_key: ReplyKey) -> JSONResponse:
        if live := replies.find(reply_key):
            live.stop()
        return await follow(reply_key, wait=True)

    @routes.post("/draw")
    async def draw(request: Request) -> JSONResponse:
        def drawn(body: bytes) -> list[dict[str, Any]]:
            return [
                {"html": transcript.reply(entry), "calls": calls_to_answer(entry)}
                for entry in read_conversation(body).messages
            ]

        return await answer(request, drawn)

    @routes.post("/meter")
    async def meter(request: Request) -> JSONResponse:
        return await answer(request, lambda body: {"html": gauges.context_meter(page, read_conversation(body))})

    @routes.post("/check")
    async def check(request: Request) -> JSONResponse:
        def mistakes(body: bytes) -> dict[str, Any]:
            conversation = read_conversation(body)
            found: dict[str, Any] = {}
            try:
                conversation.reply_format.read()
            except WorkbenchError as error:
                found["response_format"] = page.t(error)
            try:
                found["tool_count"] = len(read_typed_tools(conversation.tools))
            except WorkbenchError as error:
                found["tools"] = page.t(error)
            return found

        return await answer(request, mistakes)

    @routes.post("/import")
    async def read_file(request: Request) -> JSONResponse:
        def read(body: bytes) -> Any:
            page.policy.check_upload()
            conversation = read_conversation(body)
            conversation.check_pictures()
            return json.loads(conversation.to_json())

        return await answer(request, read)

    @routes.post("/picture")
    async def redraw(request: Request) -> JSONResponse:
        most_bytes = most_picture_bytes(page.settings.limits.request_bytes)
        return await answer(request, lambda body: {"url": as_small_jpeg(Picture(body), most_bytes).to_url()})

    @routes.post("/attach")
    async def attach(request: Request, name: str) -> JSONResponse:
        """Here the body is a document."""

        def keep(body: bytes) -> dict[str, Any]:
            kept, omissions = replies.attachments.add(name, body)
            return {"document": {"name": kept.name, "id": kept.id}, "omissions": list(map(page.t, omissions))}

        return await answer(request, keep)

    @routes.get("/model")
    async def model(address: str = "") -> JSONResponse:
        status = page.chat.status
        info = status.info
        of_model = info.sampling.over(DEFAULT_SAMPLING) if info else DEFAULT_SAMPLING
        state = {
            "name": info.model if info else "",
            "context": info.context if info else None,
            "loading": bool(status.loading),
            "sees": bool(info and info.sees),
            "picks": bool(info and not info.generates_tokens),
            "questions": questions(page),
            "thinks": bool(info and info.has_thinking_switch),
            "sampling": page.chat.sampling_for(info).over(of_model).given(),
            "state": gauges.model_state(page),
            "sight": gauges.sight(page),
            "snippets": "" if page.policy.is_kiosk else api_address.snippets(page, address),
        }
        return JSONResponse(state, headers={"Cache-Control": "no-store"})

    return routes
