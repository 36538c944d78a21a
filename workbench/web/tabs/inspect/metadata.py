"""The searchable metadata, and the chat template as text."""

from functools import partial
from html import escape

import gradio as gr

from workbench.checkpoints.metadata import search
from workbench.web import markup, widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint

_MOST_ROWS = 300
_MOST_TEMPLATE_CHARACTERS = 100_000


def build(opener: CheckpointOpener) -> None:
    t = opener.page.t
    with gr.Accordion(t("Metadata and chat template"), open=False):
        query = gr.Textbox(label=t("Search the metadata"), max_lines=1, elem_id="inspect-search")
        found = widgets.html(elem_id="inspect-metadata")
    gr.on([opener.opened.change, query.change], partial(_draw, t), [opener.opened, query], found, **REDRAW)


def _draw(t: Translator, opened: OpenCheckpoint | None, query: str) -> str:
    if opened is None:
        return ""
    rows = search(opened.report.metadata, (query or "")[:200])
    shown = [(key[:200], value if len(value) <= 400 else f"{value[:400]}…") for key, value in rows[:_MOST_ROWS]]
    result = markup.table([t("Key"), t("Value")], shown) if rows else markup.note(t("No metadata matches."))
    if len(rows) > len(shown):
        result += markup.note(t("{count:,} more. Search to narrow them down.", count=len(rows) - len(shown)))
    if template := opened.report.chat_template:
        result += f"<h3>{escape(t('Chat template'))}</h3><pre>{escape(template[:_MOST_TEMPLATE_CHARACTERS])}</pre>"
    return result
