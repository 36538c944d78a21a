"""The conversation's side of the Chat tab: its components, and the handlers that change it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path

import gradio as gr
import msgspec

from workbench.chat.conversation import Conversation, Entry, picture_room, read_conversation
from workbench.chat.exchange import Visit
from workbench.chat.reply import Completion
from workbench.core.formatting import format_bytes
from workbench.errors import CancelledError, LimitError, WorkbenchError
from workbench.tokens.pictures import read_data_urls
from workbench.web import widgets
from workbench.web.events import Updates, Values
from workbench.web.page import Page
from workbench.web.tabs.chat import gauges
from workbench.web.tabs.chat.options import Options
from workbench.web.tabs.chat.transcript import Transcript
from workbench.web.tabs.chat.view import View


class Dialogue:
    """Handlers take the values of `inputs` as one mapping, and return updates for some of `outputs`."""

    def __init__(self, page: Page, view: View, options: Options) -> None:
        self._page, self._view, self._options = page, view, options
        self._transcript = Transcript(page)
        self.inputs = {view.visit, view.stored, view.message, view.pictures, *options.inputs}
        self.outputs = [view.history, view.live, view.stored, view.message, view.notice, view.gauge, view.model_state]
        self.outputs += [view.pictures, view.sight, options.format.mistake, options.tools.mistake]

    def current(self, values: Values) -> Conversation:
        kept = self._kept(values[self._view.visit], values[self._view.stored])
        return self._options.conversation(values, kept.messages)

    def _kept(self, visit: Visit, stored: str) -> Conversation:
        """The visit's conversation or, after a reload or a restart of the server, the one that the browser kept."""
        if visit.conversation is None:
            visit.conversation = Conversation()
            if stored and not self._page.policy.is_kiosk:
                visit.conversation = read_conversation(stored)
        return visit.conversation

    async def send(self, values: Values) -> AsyncIterator[Updates]:
        async for updates in self._ask(values, values[self._view.message] or ""):
            yield updates

    async def send_example(self, values: Values, event: gr.EventData) -> AsyncIterator[Updates]:
        async for updates in self._ask(values, str(getattr(event, "text", ""))):
            yield updates

    async def retry(self, values: Values) -> AsyncIterator[Updates]:
        values[self._view.visit].stop()
        async for updates in self._converse(values, Conversation.up_to_last_question):
            yield updates

    async def edit(self, values: Values, event: gr.EventData) -> AsyncIterator[Updates]:
        index, text = getattr(event, "index", None), str(getattr(event, "text", ""))
        values[self._view.visit].stop()
        async for updates in self._converse(
            values, lambda before: before.with_edit(index if isinstance(index, int) else -1, text), typed=text
        ):
            yield updates

    async def send_results(self, values: Values, event: gr.EventData) -> AsyncIterator[Updates]:
        place, typed = getattr(event, "place", -1), getattr(event, "results", None)
        results = [str(text) for text in typed] if isinstance(typed, list) else []
        async for updates in self._converse(
            values, lambda before: before.with_results(place, results), results=results
        ):
            yield updates

    async def stop(self, visit: Visit) -> None:
        visit.stop()

    async def clear(self, values: Values) -> Updates:
        return await self._replace(values, self._options.conversation(values))

    async def restore(self, visit: Visit, stored: str) -> Updates:
        try:
            kept = self._kept(visit, stored)
        except WorkbenchError as error:  # what the browser holds stays there until a new message replaces it
            return {self._view.notice: widgets.error_notice(self._page, error)}
        if not stored or visit.turn.locked():
            return {self._view.notice: ""}
        return await self._show(kept) | self._options.showing(kept)

    async def remember_options(self, values: Values) -> Updates:
        with widgets.errors_as_toasts(self._page):
            return {self._view.stored: self.current(values).to_json()}

    async def refresh_gauge(self, visit: Visit) -> Updates:
        sight = {self._view.sight: gauges.sight(self._page)}
        if self._page.policy.is_kiosk or visit.turn.locked():
            return sight
        return sight | {
            self._view.gauge: await asyncio.to_thread(
                gauges.context_meter, self._page, visit.conversation or Conversation()
            )
        }

    async def import_file(self, visit: Visit, upload: str | None) -> Updates:
        try:
            self._page.policy.check_upload()
            limit = self._page.settings.limits.request_bytes
            if upload and Path(upload).stat().st_size > limit:
                raise LimitError(
                    "The text is over the limit of {limit}. Send less at a time.", limit=format_bytes(limit)
                )
            conversation = read_conversation(Path(upload).read_bytes() if upload else b"")
            await asyncio.to_thread(conversation.check_pictures, picture_room(limit))
        except WorkbenchError as error:
            return {self._view.notice: widgets.error_notice(self._page, error)}
        return await self._replace({self._view.visit: visit}, conversation) | self._options.showing(conversation)

    def export(self, values: Values) -> tuple[str, str]:
        return "conversation.json", self.current(values).to_json()

    async def _ask(self, values: Values, text: str) -> AsyncIterator[Updates]:
        attached = values[self._view.pictures] or []
        if not (text.strip() or attached):
            yield {self._view.notice: ""}
            return
        if values[self._view.visit].turn.locked():
            yield {self._view.message: "", self._view.pictures: []}  # it is in line behind the reply under way

        def with_question(before: Conversation) -> Conversation:
            asked = before.plus(Entry("user", text, pictures=read_data_urls(attached)))
            if attached:
                asked.check_pictures(picture_room(self._page.settings.limits.request_bytes))
            return asked

        async for updates in self._converse(values, with_question, typed=text, attached=attached):
            yield updates

    async def _converse(
        self,
        values: Values,
        change: Callable[[Conversation], Conversation],
        typed: str = "",
        results: Sequence[str] = (),
        attached: Sequence[str] = (),
    ) -> AsyncIterator[Updates]:
        """Apply `change` and stream the reply. A refusal changes nothing, and gives back what was sent."""
        view, page, visit = self._view, self._page, values[self._view.visit]
        async with visit.turn:
            completion, failure, asked = Completion(), "", Conversation()
            try:
                asked = await asyncio.to_thread(change, self.current(values))
                if not asked.messages:
                    raise WorkbenchError("There is nothing to retry yet. Send a message first.")
                emptied: Updates = {view.pictures: []} if attached else {}
                async for updates in self._stream(values, asked, completion, typed):
                    yield updates | emptied
                    emptied = {}
            except WorkbenchError as error:
                failure = page.policy.shown(page.t(error))
                if not completion.accepted:
                    notice = "" if isinstance(error, CancelledError) else widgets.error_notice(page, error)
                    refusal = await self._show(self.current(values), results) | {view.notice: notice}
                    refusal |= self._beside_its_box(error, asked) | ({view.pictures: attached} if attached else {})
                    yield refusal | ({view.message: typed} if typed else {})
                    return
            visit.conversation = asked.plus(self._entry(asked, completion, failure))
            yield await self._show(visit.conversation)
            yield {view.notice: gr.skip()}  # Gradio sends a generator's last value twice; keep that one small

    async def _stream(
        self, values: Values, asked: Conversation, completion: Completion, typed: str
    ) -> AsyncIterator[Updates]:
        view, page, visit = self._view, self._page, values[self._view.visit]
        # A question with pictures joins the old turns at once, so that they are not drawn again with each frame.
        is_question = asked.messages[-1].role == "user" and not asked.messages[-1].pictures
        earlier = asked.with_messages(asked.messages[:-1]) if is_question else asked
        opening: Updates = {view.notice: "", view.stored: asked.to_json()}
        opening |= {self._options.format.mistake: "", self._options.tools.mistake: ""}
        if typed and typed == values[view.message]:
            opening[view.message] = ""
        # Old turns are not drawn again for a new question: that would take CPU from the model.
        if not earlier.messages or earlier.messages != visit.conversation.messages or earlier.waiting_calls():
            opening[view.history] = await asyncio.to_thread(self._transcript.history, earlier)
        question = self._transcript.question(asked.messages[-1].content) if is_question else ""
        verbatim = asked.reply_format.kind != "text"
        async with aclosing(visit.ask(page.chat, lambda: self._options.request(asked, values), completion)) as frames:
            async for _ in frames:
                waiting_for = (
                    page.t("Reading the prompt…") if page.chat.info else page.t("Waiting for the model to load…")
                )
                updates = {view.live: question + self._transcript.growing_reply(completion, waiting_for, verbatim)}
                if page.policy.is_kiosk:
                    updates[view.gauge] = gauges.speedometer(page, completion.decode_rate)
                yield opening | updates
                opening = {}

    def _beside_its_box(self, error: WorkbenchError, asked: Conversation) -> Updates:
        """Some mistakes in a format or a tool are found only by the engine, which names the option."""
        name, options = error.values.get("name"), self._options
        if name not in ("response_format", "tools"):
            return {}
        box = options.format if name == "response_format" and asked.reply_format.kind != "text" else options.tools
        return {box.mistake: widgets.error_notice(self._page, error)}

    def _entry(self, asked: Conversation, completion: Completion, failure: str) -> Entry:
        info, accepted = self._page.chat.info, completion.accepted
        return msgspec.structs.replace(
            Entry.of_reply(completion),
            model=info.model if info else "",
            notice=self._page.t(accepted.notice) if accepted and accepted.notice else "",
            error=failure,
            verbatim=asked.reply_format.kind != "text",
        )

    async def _replace(self, values: Values, conversation: Conversation) -> Updates:
        visit = values[self._view.visit]
        visit.stop()
        async with visit.turn:
            visit.conversation = conversation
            return await self._show(conversation) | {self._view.notice: ""}

    async def _show(self, conversation: Conversation, results: Sequence[str] = ()) -> Updates:
        def draw() -> Updates:
            view, page = self._view, self._page
            stats = conversation.messages[-1].stats if conversation.messages else None
            history = self._transcript.history(conversation) + self._transcript.results_form(conversation, results)
            return {
                view.history: history or self._transcript.welcome(),
                view.live: "",
                view.stored: conversation.to_json(),
                view.model_state: gauges.model_state(page),
                view.sight: gauges.sight(page),
                view.gauge: gauges.speedometer(page, stats.decode_rate if stats else None)
                if page.policy.is_kiosk
                else gauges.context_meter(page, conversation),
            }

        return await asyncio.to_thread(draw)
