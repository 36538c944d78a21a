"""The Chat tab."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.web import widgets
from workbench.web.events import UNLIMITED
from workbench.web.page import Page
from workbench.web.tabs.chat.api_address import ApiAddress
from workbench.web.tabs.chat.dialogue import Dialogue
from workbench.web.tabs.chat.options import Options
from workbench.web.tabs.chat.picker import Picker
from workbench.web.tabs.chat.view import View
from workbench.web.tabs.engine import EnginePanel

_STORAGE = Path(__file__).with_name("storage.js")


@dataclass(frozen=True)
class ChatTab:
    view: View
    options: Options
    dialogue: Dialogue
    picker: Picker
    api: ApiAddress | None
    """A kiosk's visitors write no programs."""
    links: gr.Column | gr.Row
    """Where buttons that lead to other tabs go."""

    def after_model_change(self, event: Any) -> None:
        """Once `event` has loaded or unloaded a model, bring the controls and the meter up to date."""
        outputs = [*self.options.follow_model, self.view.gauge, self.view.sight]

        async def refresh(visit: Any) -> dict[Any, Any]:
            return self.options.for_model() | await self.dialogue.refresh_gauge(visit)

        event.success(refresh, self.view.visit, outputs, api_visibility="private", **UNLIMITED)
        if api := self.api:
            event.success(
                api.draw, api.address, api.snippets, js=api.read_address, api_visibility="private", **UNLIMITED
            )


def build(page: Page, tab: gr.Tab) -> ChatTab:
    with gr.Row(elem_id="chat"):
        with gr.Column(scale=5, min_width=320, elem_id="chat-main"):
            view = View(page)
        with gr.Column(scale=2, min_width=260, visible=not page.policy.is_kiosk, elem_id="chat-side"):
            picker = Picker(page, view.model_state)
            options = Options(page)
            dialogue = Dialogue(page, view, options)
            engine_changes = EnginePanel(page).changes if page.policy.is_local else []
            api = None if page.policy.is_kiosk else ApiAddress(page)
            _add_files(page, view, options, dialogue)
            links = gr.Column(elem_id="chat-links")
    if page.policy.is_kiosk:  # it has no side panel
        links = gr.Row(elem_id="chat-links-below")
    built = ChatTab(view, options, dialogue, picker, api, links)
    _wire_conversation(view, dialogue)
    if not page.policy.is_kiosk:
        _wire_storage(page, view, options, dialogue)
    opened = page.blocks.load(picker.follow, None, picker.outputs, api_name="model_state", **UNLIMITED)
    for event in (opened, *picker.changes, *engine_changes):
        built.after_model_change(event)
    return built


def _wire_conversation(view: View, dialogue: Dialogue) -> None:
    talk = {"inputs": dialogue.inputs, "outputs": dialogue.outputs, "trigger_mode": "multiple", **UNLIMITED}
    gr.on([view.message.submit, view.send.click], dialogue.send, api_name="send", **talk)
    view.history.example_select(dialogue.send_example, api_visibility="private", **talk | {"trigger_mode": "once"})
    view.history.edit(dialogue.edit, api_visibility="private", **talk)
    view.history.submit(dialogue.send_results, api_visibility="private", **talk | {"trigger_mode": "once"})
    view.retry.click(dialogue.retry, api_name="retry", **talk)
    view.clear.click(dialogue.clear, api_name="clear", **talk)
    view.stop.click(dialogue.stop, view.visit, api_name="stop", queue=False, show_progress="hidden")


def _wire_storage(page: Page, view: View, options: Options, dialogue: Dialogue) -> None:
    private, storage = {"api_visibility": "private", **UNLIMITED}, _STORAGE.read_text(encoding="utf-8")
    page.blocks.load(
        dialogue.restore,
        [view.visit, view.stored],
        {*dialogue.outputs, *options.kept},
        js=f"async (visit) => {{ {storage} return [visit, await read()]; }}",
        **private,
    )
    view.stored.change(None, view.stored, js=f"(text) => {{ {storage} write(text); }}")
    for edited in options.edits:
        edited(dialogue.remember_options, dialogue.inputs, [view.stored], trigger_mode="always_last", **private)


def _add_files(page: Page, view: View, options: Options, dialogue: Dialogue) -> None:
    with gr.Row():
        inputs = list(dialogue.inputs)

        def export(*values: Any) -> tuple[str, str]:
            return dialogue.export(dict(zip(inputs, values, strict=True)))

        widgets.download_button(page, page.t("Export"), export, inputs, min_width=80, elem_id="chat-export")
        upload = gr.UploadButton(page.t("Import"), size="sm", min_width=80, elem_id="chat-import")
    outputs = list(dict.fromkeys([*dialogue.outputs, *options.kept]))
    upload.upload(dialogue.import_file, [view.visit, upload], outputs, api_name="import_conversation", **UNLIMITED)
