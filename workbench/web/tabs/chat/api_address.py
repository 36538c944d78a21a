"""The API's address, with snippets to copy. They read the key from the environment, and never hold it."""

import json
import shlex
from html import escape

import gradio as gr

from workbench.web import markup, widgets
from workbench.web.page import Page

_MESSAGES = [{"role": "user", "content": "Name a colour."}]


class ApiAddress:
    def __init__(self, page: Page) -> None:
        self._page = page
        with gr.Accordion(page.t("Use it from a program"), open=False):
            self.snippets = widgets.html(elem_id="chat-api")
        self.address = widgets.hidden_text()
        # Only the browser knows the address that it used: a proxy or a tunnel may stand between.
        self.read_address = f"() => location.origin + location.pathname.replace(/(\\/{page.t.language})?\\/?$/, '')"

    def draw(self, address: str | None) -> str:
        t, info, keyed = self._page.t, self._page.chat.info, bool(self._page.settings.api_key)
        base_url, model = f"{address or ''}/v1", info.model if info else "MODEL"
        parts = [
            markup.note(t("Any OpenAI client works with this address.")),
            self._snippet(t("Address"), base_url),
            self._snippet("curl", _curl(base_url, model, keyed)),
            self._snippet("Python", _python(base_url, model, keyed)),
        ]
        if keyed:
            parts.append(markup.note(t("Set the variable WORKBENCH_API_KEY to the key that you logged in with.")))
        if not info:
            parts.append(markup.note(t("No model is loaded. Pick one and press Load.")))
        return "".join(parts)

    def _snippet(self, title: str, text: str) -> str:
        label = escape(self._page.t("Copy"))
        copy = f'<button type="button" data-action="copy" data-text="{escape(text)}">{label}</button>'
        return f'<figure><figcaption>{escape(title)}{copy}</figcaption><pre tabindex="0">{escape(text)}</pre></figure>'


def _curl(base_url: str, model: str, keyed: bool) -> str:
    body = json.dumps({"model": model, "messages": _MESSAGES, "max_tokens": 64}, ensure_ascii=False)
    lines = [f"curl {shlex.quote(base_url + '/chat/completions')}", "-H 'Content-Type: application/json'"]
    if keyed:
        lines.append('-H "Authorization: Bearer $WORKBENCH_API_KEY"')
    return " \\\n  ".join([*lines, f"-d {shlex.quote(body)}"])


def _python(base_url: str, model: str, keyed: bool) -> str:
    imports, key = ("import os\n", 'os.environ["WORKBENCH_API_KEY"]') if keyed else ("", '"none"')
    return f"""{imports}from openai import OpenAI

client = OpenAI(
    base_url={json.dumps(base_url, ensure_ascii=False)},
    api_key={key},
)
reply = client.chat.completions.create(
    model={json.dumps(model, ensure_ascii=False)},
    messages={json.dumps(_MESSAGES)},
    max_tokens=64,
)
print(reply.choices[0].message.content)"""
