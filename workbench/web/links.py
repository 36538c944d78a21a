"""The buttons that carry something from one tab to another."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from workbench.chat.choices import find_listed
from workbench.chat.conversation import Conversation, read_conversation
from workbench.chat.model_steps import ModelSteps
from workbench.chat.service import LoadAttempt
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool
from workbench.quality.shipping import scored_task
from workbench.runs import SavedRun
from workbench.web import widgets
from workbench.web.events import Updates
from workbench.web.jobs import Run
from workbench.web.page import Page
from workbench.web.tabs.chat import READ_CONVERSATION, START_CONVERSATION, ChatTab
from workbench.web.tabs.chat.defaults import as_allowed
from workbench.web.tabs.compare import CompareTab
from workbench.web.tabs.inspect.opening import CheckpointOpener
from workbench.web.tabs.teach.taught import Taught
from workbench.web.tabs.tokens import TokensTab
from workbench.web.tabs.traces.opening import TraceOpener
from workbench.web.tabs.traces.state import OpenTraces

_QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
_TO_TOP = "() => { window.scrollTo(0, 0); }"


class Links:
    """Each link first takes what it carries, so that a refusal leaves the visitor where they are."""

    def __init__(self, page: Page, tabs: gr.Tabs, chat: ChatTab) -> None:
        self._page, self._tabs, self._chat = page, tabs, chat

    def to_tokens(self, tokens: TokensTab) -> None:
        page, chat = self._page, self._chat

        def count(shown: str) -> Updates:
            with widgets.errors_as_toasts(page):
                return tokens.show_conversation(*conversation(shown))

        def conversation(shown: str) -> tuple[list[dict[str, Any]], bool | None, Sequence[Tool]]:
            if not (info := page.chat.require_info()).tokenizer_path:
                raise WorkbenchError("A remote server keeps its tokenizer to itself. Name the model in the Tokens tab.")
            current = as_allowed(page, read_conversation(shown))
            turns = current.last_prompt()
            if not any(turn.role == "user" for turn in turns):
                raise WorkbenchError("There is nothing to count yet. Send a message first.")
            messages = [turn.to_message() for turn in page.chat.task.conversation(turns)]
            return messages, current.options.thinking if info.has_thinking_switch else None, current.read_tools()

        button = _button(chat.links, page.t("Count this conversation"), "link-tokens")
        # The tab opens last, or it would first show the count of whatever it held before.
        counted = button.click(count, widgets.hidden_text(), tokens.outputs, js=READ_CONVERSATION, **_QUIET)
        counted.success(lambda: gr.Tabs(selected="tokens"), None, self._tabs, **_QUIET).success(None, js=_TO_TOP)

    def to_inspect(self, inspect: CheckpointOpener) -> None:
        page = self._page

        def loaded_path() -> str:
            if not (path := page.chat.require_info().path):
                raise WorkbenchError("The model is on a remote server. Name its file or hub id in the Inspect tab.")
            return path

        button = _button(self._chat.links, page.t("Inspect this model"), "link-inspect")
        arrived, carried = self._switch_tab(button, "inspect", loaded_path, [])
        inspect.open_on(arrived.success, inspect.open_trusted, [carried])

    def to_traces(self, traces: TraceOpener) -> None:
        page = self._page

        def open_log(run: Run, steps: ModelSteps, opened: OpenTraces) -> Updates:
            return traces.open_log(run, steps.model, steps.log, opened)

        t, latest, previous = page.t, page.chat.latest_steps, page.chat.require_previous_steps
        for button, take in (
            (_button(self._chat.links, t("Chart the engine's batches"), "link-traces"), latest),
            (_button(traces.sources, t("Open the chat engine's own batches"), "traces-engine"), latest),
            (
                _button(
                    traces.sources, t("Open the previous model's"), "traces-previous", visible=not page.policy.is_kiosk
                ),
                previous,
            ),
        ):
            arrived, carried = self._switch_tab(button, "traces", take, [])
            traces.open_on(arrived.success, open_log, [carried, traces.results.state])

    def from_inspect(self, inspect: CheckpointOpener) -> None:
        page = self._page

        def runnable(opened: Any) -> str | None:
            if opened is None or opened.generated:  # the examples have no tokenizer
                return None
            if page.policy.is_local:
                return str(opened.ref)
            info = page.chat.info
            return page.chat.ref if info and info.path == opened.ref else find_listed(opened.ref, page.policy)

        button = _button(inspect.actions, page.t("Chat with this model"), "link-chat", visible=False)
        inspect.opened.change(lambda shown: gr.update(visible=bool(runnable(shown))), inspect.opened, button, **_QUIET)
        self._to_chat(button, runnable, inspect.opened)

    def to_compare(self, inspect: CheckpointOpener, compare: CompareTab) -> None:
        def source(opened: Any) -> tuple[str, bool]:
            if opened is None or opened.generated:
                raise WorkbenchError("Open a model that this server may run first.")
            return opened.ref, bool(opened.report.heads)

        def offer(opened: Any) -> Any:
            return gr.update(visible=bool(opened and not opened.generated))

        button = _button(inspect.actions, self._page.t("Make variants and compare"), "link-compare", visible=False)
        inspect.opened.change(offer, inspect.opened, button, **_QUIET)
        arrived, carried = self._switch_tab(button, "compare", source, [inspect.opened])
        arrived.success(lambda taken: compare.start_from(*taken), carried, compare.outputs, **_QUIET)

    def from_comparison(self, compare: CompareTab) -> None:
        def setup(runs: Sequence[SavedRun]) -> str:
            task, _ = scored_task(runs)
            return Conversation.of_task(task).to_json() if task else ""

        for view in compare.views:
            button = _button(view.actions, self._page.t("Chat with it"), f"{view.name}-chat", variant="primary")
            arrived, carried = self._to_chat(button, lambda chosen: chosen, view.chosen), widgets.hidden_text()
            arrived.success(setup, view.shown, carried, **_QUIET).success(None, carried, js=START_CONVERSATION)

    def from_teaching(self, sections: Sequence[Taught]) -> None:
        for taught in sections:
            button = _button(taught.actions, self._page.t("Chat with it"), f"{taught.name}-chat", variant="primary")
            self._to_chat(button, lambda path: path, taught.model)

    def _to_chat(self, button: gr.Button, find: Callable[[Any], str | None], source: gr.State) -> Any:
        """The event of arriving in Chat."""
        page, picker = self._page, self._chat.picker

        def start(value: Any) -> LoadAttempt | None:
            if not (ref := find(value)):
                raise WorkbenchError("Open a model that this server may run first.")
            if ref != page.chat.ref and not (page.chat.info and page.chat.info.path == ref):
                return picker.switch_to(ref)
            return None

        arrived, attempt = self._switch_tab(button, "chat", start, [source])
        self._chat.after_model_change(arrived)
        self._chat.after_model_change(
            arrived.success(picker.follow, attempt, picker.outputs, concurrency_limit=None, **_QUIET)
        )
        return arrived

    def _switch_tab(
        self, button: gr.Button, tab: str, take: Callable[..., Any], inputs: Sequence[Any], js: str | None = None
    ) -> Any:
        """The event of arriving in `tab`, and the state that then holds what `take` returned."""
        carried = gr.State()

        def go(*values: Any) -> tuple[gr.Tabs, Any]:
            with widgets.errors_as_toasts(self._page):
                return gr.Tabs(selected=tab), take(*values)

        arrived = button.click(go, inputs, [self._tabs, carried], js=js, **_QUIET)
        arrived.success(None, js=_TO_TOP)
        return arrived, carried


def _button(place: gr.Row, label: str, elem_id: str, **options: Any) -> gr.Button:
    with place:
        return gr.Button(f"{label} →", size="sm", elem_id=elem_id, **options)
