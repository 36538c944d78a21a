"""The components of the conversation itself."""

from pathlib import Path

import gradio as gr

from workbench.chat.exchange import Visit
from workbench.web import widgets
from workbench.web.page import Page
from workbench.web.tabs.chat import attachments, gauges
from workbench.web.tabs.chat.transcript import Transcript

_SCRIPTS = [Path(__file__).with_name(name) for name in ("transcript.js", "colouring.js")]


class View:
    def __init__(self, page: Page) -> None:
        t, kiosk = page.t, page.policy.is_kiosk
        self.visit = gr.State(Visit(), delete_callback=Visit.stop)
        self.stored = widgets.hidden_text()
        if kiosk:
            self.gauge = widgets.html(gauges.speedometer(page, None), elem_id="chat-gauge")
        self.model_state = widgets.html(elem_id="chat-state")
        with gr.Column(elem_id="chat-log"):
            # The growing reply has a component of its own, so that old turns are left alone while it streams.
            self.history = widgets.html(
                Transcript(page).welcome(),
                js_on_load="".join(path.read_text(encoding="utf-8") for path in _SCRIPTS),
                save=t("Save and send"),
                cancel=t("Cancel"),
                no_text=t("(end or control token)"),
                split=t("Several tokens spell this. The alternatives are for the first."),
            )
            self.live = widgets.html()
        self.notice = widgets.html(elem_id="chat-notice")
        with gr.Row(elem_id="chat-tray"):
            self.pictures = attachments.tray(page)
            self.sight = widgets.html(elem_id="chat-sight")
        with gr.Row(elem_id="chat-compose"):
            # The tray's script listens to these two.
            gr.Button(t("Attach a picture"), scale=0, min_width=44, elem_id="chat-attach")
            gr.Button(t("Use the camera"), scale=0, min_width=44, elem_id="chat-camera")
            self.message = gr.Textbox(
                label=t("Message"),
                show_label=False,
                placeholder=t("Type a message and press Enter"),
                container=False,
                max_lines=6,
                autofocus=not kiosk,  # on a touch screen it would raise the keyboard over the welcome
                scale=1,
                min_width=120,
                elem_id="chat-message",
            )
            self.send = gr.Button(t("Send"), variant="primary", scale=0, min_width=80, elem_id="chat-send")
            self.stop = gr.Button(t("Stop"), variant="stop", scale=0, min_width=80, elem_id="chat-stop")
        with gr.Row(elem_id="chat-footer"):
            if not kiosk:
                self.gauge = widgets.html(elem_id="chat-gauge", scale=1, min_width=180)
            self.retry = gr.Button(t("Retry"), size="sm", scale=0, min_width=70, elem_id="chat-retry")
            self.clear = gr.Button(t("Clear"), size="sm", scale=0, min_width=70, elem_id="chat-clear")
