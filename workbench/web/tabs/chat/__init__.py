"""The Chat tab. The browser keeps and draws the conversations (scripts/); routes.py runs and renders the replies."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.chat.conversation import most_picture_bytes
from workbench.prompts.media_files import MAX_PICTURE_PIXELS
from workbench.web import widgets
from workbench.web.gradio_compat.katex import katex_files
from workbench.web.modules import Modules
from workbench.web.page import Page
from workbench.web.tabs.chat import defaults, words
from workbench.web.tabs.chat.picker import Picker
from workbench.web.tabs.chat.welcome import welcome
from workbench.web.tabs.engine import EnginePanel

_HERE = Path(__file__).parent
SCRIPTS = Modules(_HERE / "scripts")
_STARTED = "(await document.querySelector('#chat').started)"
READ_CONVERSATION = f"async () => {_STARTED}.shownConversation()"
"""JavaScript that gives the open conversation in its stored form."""
START_CONVERSATION = f"async (setup) => {{ if (setup) await {_STARTED}.startConversation(JSON.parse(setup)); }}"
"""JavaScript that opens a new conversation with the system prompt and options of one in that form."""
# Gradio runs this once it has drawn `element`. A proxy may add to the path, so only the browser knows the server's
# root.
_START = """
const config = JSON.parse(props.config);
const root = location.origin + location.pathname.replace(new RegExp(`(/${config.language})?/?$`), "");
document.head.append(Object.assign(document.createElement("style"), { textContent: props.styles }));
element.closest("#chat").started = import(root + props.script).then(
  ({ startChat }) => startChat(element, { ...config, root }),
  (error) => { element.textContent = props.failure; console.error(error); },
);
"""


@dataclass(frozen=True)
class ChatTab:
    picker: Picker
    links: gr.Column | gr.Row
    """Where buttons that lead to other tabs go."""

    def after_model_change(self, event: Any) -> None:
        """The tab's script asks about the model every few seconds. Once `event` has changed it, it asks at once."""
        event.then(None, js="() => { dispatchEvent(new Event('chat-model-changed')); }")


def build(page: Page, tab: gr.Tab) -> ChatTab:
    kiosk = page.policy.is_kiosk
    with gr.Row(elem_id="chat", elem_classes=["chat-kiosk"] if kiosk else []):
        _application(page)
        with gr.Column(visible=not kiosk, elem_id="chat-side"):
            picker = Picker(page)
            widgets.html('<div id="chat-options"></div>', apply_default_css=False)  # the script fills it
            engine_changes = EnginePanel(page).changes if page.policy.is_local else []
            links = gr.Column(elem_id="chat-links")
    built = ChatTab(picker, gr.Row(elem_id="chat-links-below") if kiosk else links)
    for event in (*picker.changes, *engine_changes):
        built.after_model_change(event)
    return built


def _application(page: Page) -> None:
    limit = page.settings.limits.request_bytes
    config = {
        "language": page.t.language,
        "kiosk": page.policy.is_kiosk,
        "takesDocuments": page.policy.is_local,
        "keepsQuestions": page.policy.keeps_questions,
        "words": words.words(page),
        "sliders": words.sliders(page.t),
        "welcome": welcome(page),
        "defaults": json.loads(defaults.new_conversation(page).to_json()),
        "katex": katex_files(),
        "mostBytes": limit,
        "mostPictures": words.MOST_PICTURES,
        "mostPictureBytes": most_picture_bytes(limit),
        "mostPixels": MAX_PICTURE_PIXELS,
    }
    styles = "\n".join(path.read_text(encoding="utf-8") for path in sorted((_HERE / "styles").iterdir()))
    gr.HTML(
        js_on_load=_START,
        apply_default_css=False,
        elem_id="chat-app",
        config=json.dumps(config),
        styles=styles,  # not as Gradio's CSS, in which it rewrites selectors
        script=f"{SCRIPTS.address}/app.js",
        failure=page.t("Chat could not be loaded. Reload the page."),
    )
