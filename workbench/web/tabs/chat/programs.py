"""The calls that gradio_client programs make: send, retry, clear, stop and import_conversation.

The page does not use them. Their inputs and outputs keep the order of the first release, which programs rely on.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import gradio as gr
from msgspec.structs import replace

from workbench.chat.conversation import Conversation, Entry, read_conversation
from workbench.chat.exchange import LiveReply
from workbench.chat.options import Options
from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.request import DEFAULT_SAMPLING
from workbench.web import widgets
from workbench.web.events import UNLIMITED, Updates, Values
from workbench.web.page import Page
from workbench.web.tabs.chat import defaults, gauges
from workbench.web.tabs.chat.transcript import Transcript
from workbench.web.tabs.chat.words import sliders


@dataclass
class Visit:
    """One client's conversation, which the server holds between its calls."""

    conversation: Conversation | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    reply: LiveReply | None = None

    def stop(self) -> None:
        if self.reply:
            self.reply.stop()


class Programs:
    def __init__(self, page: Page) -> None:
        t, self._page, self._transcript = page.t, page, Transcript(page)
        start = DEFAULT_SAMPLING.given()
        # Gradio orders a set of inputs as they were made.
        with gr.Column(visible=False):
            self._visit = gr.State(Visit(), delete_callback=Visit.stop)
            self._stored = widgets.hidden_text()
            self._message = gr.Textbox(label=t("Message"), elem_id="program-message")
            self._system = gr.Textbox(label=t("System prompt"))
            self._sliders = {
                name: gr.Slider(low, high, start[name], step=step, label=label)
                for name, label, low, high, step in sliders(t)[:5]
            }
            self._max_tokens, self._seed = gr.Textbox(label=t("Max tokens")), gr.Textbox(label=t("Seed"))
            self._thinking = gr.Checkbox(True, label=t("Reason before answering"))
            self._history, self._live, self._notice, self._gauge, self._state = (widgets.html() for _ in range(5))
            send, others = gr.Button(elem_id="program-send"), gr.Button()
            upload = gr.UploadButton(t("Import"), elem_id="program-import")
        inputs = {self._visit, self._stored, self._message, self._system, self._max_tokens, self._seed, self._thinking}
        inputs |= set(self._sliders.values())
        outputs = [self._history, self._live, self._stored, self._message, self._notice, self._gauge, self._state]
        send.click(self.send, inputs, outputs, api_name="send", **UNLIMITED)
        others.click(self.retry, inputs, outputs, api_name="retry", **UNLIMITED)
        others.click(self.clear, inputs, outputs, api_name="clear", **UNLIMITED)
        others.click(self.stop, self._visit, api_name="stop", queue=False)
        upload.upload(
            self.import_file,
            [self._visit, upload],
            [*outputs, self._system],
            api_name="import_conversation",
            **UNLIMITED,
        )

    async def send(self, values: Values) -> AsyncIterator[Updates]:
        text = values[self._message] or ""
        if not text.strip():
            yield {self._notice: ""}
            return
        async for updates in self._converse(values, lambda before: before.plus(Entry("user", text))):
            yield updates

    async def retry(self, values: Values) -> AsyncIterator[Updates]:
        values[self._visit].stop()
        async for updates in self._converse(values, Conversation.up_to_last_question):
            yield updates

    async def clear(self, values: Values) -> Updates:
        empty = replace(defaults.new_conversation(self._page), system=values[self._system] or "")
        return await self._replace(values[self._visit], empty)

    async def stop(self, visit: Visit) -> None:
        visit.stop()

    async def import_file(self, visit: Visit, upload: str | None) -> Updates:
        try:
            self._page.policy.check_upload()
            limit = self._page.settings.limits.request_bytes
            if upload and Path(upload).stat().st_size > limit:
                raise LimitError(
                    "The text is over the limit of {limit}. Send less at a time.", limit=format_bytes(limit)
                )
            conversation = read_conversation(Path(upload).read_bytes() if upload else b"")
        except WorkbenchError as error:
            return {self._notice: widgets.error_notice(self._page, error)}
        return await self._replace(visit, conversation) | {self._system: conversation.system}

    def _current(self, values: Values) -> Conversation:
        kept, stored = values[self._visit].conversation, values[self._stored]
        if kept is None:
            kept = read_conversation(stored) if stored else defaults.new_conversation(self._page)
        options = Options(
            sampling={name: values[slider] for name, slider in self._sliders.items()},
            max_tokens=str(values[self._max_tokens] or ""),
            seed="" if values[self._seed] is None else str(values[self._seed]),
            thinking=bool(values[self._thinking]),
        )
        return replace(kept, system=values[self._system] or "", options=options, branches=())

    async def _converse(self, values: Values, change: Callable[[Conversation], Conversation]) -> AsyncIterator[Updates]:
        page, visit = self._page, values[self._visit]
        async with visit.turn:
            try:
                asked = await asyncio.to_thread(defaults.ready_to_ask, page, change(self._current(values)))
                visit.reply = live = LiveReply(page.chat, asked)
                try:
                    opening: Updates = {self._notice: "", self._message: "", self._stored: asked.to_json()}
                    while not live.ended:
                        yield opening | {self._live: self._transcript.growing_reply(live)}
                        opening = {}
                        await live.next_frame()
                finally:
                    live.stop()
                if live.failure and not live.completion.accepted:
                    raise live.failure
            except WorkbenchError as error:
                refusal = {self._notice: widgets.error_notice(page, error), self._message: values[self._message]}
                yield await asyncio.to_thread(self._shown, visit.conversation or Conversation()) | refusal
                return
            visit.conversation = asked.plus(self._transcript.entry(live))
            yield await asyncio.to_thread(self._shown, visit.conversation)

    async def _replace(self, visit: Visit, conversation: Conversation) -> Updates:
        visit.stop()
        async with visit.turn:
            visit.conversation = conversation
            return await asyncio.to_thread(self._shown, conversation) | {self._notice: ""}

    def _shown(self, conversation: Conversation) -> Updates:
        history = "".join(
            f'<div class="chat-reply">{self._transcript.reply(entry)}</div>'
            if entry.role == "assistant"
            else f'<div class="chat-user"><div class="chat-text">{escape(entry.content)}</div></div>'
            for entry in conversation.messages
        )
        return {
            self._history: history,
            self._live: "",
            self._stored: conversation.to_json(),
            self._state: gauges.model_state(self._page),
            self._gauge: gauges.context_meter(self._page, conversation),
        }
