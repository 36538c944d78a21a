"""The tray of pictures that wait to be sent. They travel as data URLs, so the server writes no file."""

from pathlib import Path

import gradio as gr

from workbench.chat.conversation import picture_room
from workbench.tokens.pictures import MAX_PICTURE_PIXELS
from workbench.web.page import Page

# A full tray and a full conversation must fit in one request together, in base64.
_MOST_AT_ONCE = 4
_SHARE_OF_ROOM = 8
_SCRIPTS = [Path(__file__).with_name(name) for name in ("picture_sources.js", "attachments.js")]
_TEMPLATE = """
{{#each value}}<figure><img src="{{this}}" alt="{{../words.picture}}">
<button type="button" data-remove="{{@index}}" aria-label="{{../words.remove}}">✕</button></figure>{{/each}}
{{#if problem}}<div class="wb-notice wb-error" role="alert">{{problem}}</div>{{/if}}
"""


def tray(page: Page) -> gr.HTML:
    t = page.t
    words = {
        "picture": t("A picture"),
        "remove": t("Remove this picture"),
        "take": t("Take the picture"),
        "cancel": t("Cancel"),
        "noCamera": t("No camera could be opened. Connect one, and allow this page to use it."),
        "tooMany": t("A message takes at most {count} pictures. Send these first.", count=_MOST_AT_ONCE),
        "unreadable": t("{name} is damaged, or is no picture. Save it as JPEG, PNG or WebP.", name="{name}"),
        "tooLarge": t(
            "{name} is over the limit of {limit} megapixels. Make it smaller.",
            name="{name}",
            limit=MAX_PICTURE_PIXELS // 10**6,
        ),
    }
    return gr.HTML(
        [],
        html_template=_TEMPLATE,
        js_on_load="".join(path.read_text(encoding="utf-8") for path in _SCRIPTS),
        apply_default_css=False,
        elem_id="chat-pictures",
        words=words,
        problem="",
        most_pictures=_MOST_AT_ONCE,
        most_bytes=picture_room(page.settings.limits.request_bytes) // _SHARE_OF_ROOM,
        most_pixels=MAX_PICTURE_PIXELS,
    )
