"""The API's address, with snippets to copy. They read the key from the environment, and never hold it."""

import json
import shlex
from html import escape

from workbench.web import markup
from workbench.web.page import Page

_MESSAGES = [{"role": "user", "content": "Name a colour."}]


def snippets(page: Page, address: str) -> str:
    """`address` is the one that the browser used: a proxy or a tunnel may stand between."""
    t, info, keyed = page.t, page.chat.info, bool(page.settings.api_key)
    base_url, model = f"{address}/v1", info.model if info else "MODEL"
    texts = {t("Address"): base_url, "curl": _curl(base_url, model, keyed), "Python": _python(base_url, model, keyed)}
    parts = [markup.note(t("Any OpenAI client works with this address."))]
    for title, text in texts.items():
        copy = f'<button type="button" class="chat-button" data-copy="{escape(text)}">{escape(t("Copy"))}</button>'
        parts.append(
            f'<figure><figcaption>{escape(title)}{copy}</figcaption><pre tabindex="0">{escape(text)}</pre></figure>'
        )
    if keyed:
        parts.append(markup.note(t("Set the variable WORKBENCH_API_KEY to the key that you logged in with.")))
    if not info:
        parts.append(markup.note(t("No model is loaded. Pick one and press Load.")))
    return "".join(parts)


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
