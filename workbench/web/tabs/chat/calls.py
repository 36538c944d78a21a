"""Tool calls as HTML, and the form in which the user types their results."""

from collections.abc import Sequence
from html import escape
from itertools import chain, repeat

from workbench.chat.contract import ToolCall
from workbench.web import markup
from workbench.web.i18n import Translator


def call_cards(t: Translator, calls: Sequence[ToolCall]) -> str:
    return "".join(
        f'<div class="chat-call"><small>{escape(t("Tool call"))}</small> <b>{escape(call.name)}</b>'
        f'<div class="chat-verbatim">{escape(call.arguments)}</div></div>'
        for call in calls
    )


def results_form(t: Translator, calls: Sequence[ToolCall], place: int, typed: Sequence[str]) -> str:
    """`place` is the conversation's length, so that results typed for these calls never answer later ones."""
    # HTML drops a line break that follows <textarea>, so one is put there for it to drop.
    boxes = "".join(
        f"<label>{escape(t('Result of {name}', name=call.name))} <code>{escape(call.arguments[:80])}</code>"
        f'<textarea rows="2">\n{escape(text)}</textarea></label>'
        for call, text in zip(calls, chain(typed, repeat("")), strict=False)
    )
    hint = markup.note(t("The workbench never runs a tool. Type what it would return."))
    send = f"<button>{escape(t('Send the results') if len(calls) > 1 else t('Send the result'))}</button>"
    return f'<form class="chat-results" data-place="{place}">{boxes}<div>{hint}{send}</div></form>'
