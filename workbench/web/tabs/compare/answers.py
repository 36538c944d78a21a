"""Several models' answers to one prompt, as cards side by side."""

from collections.abc import Sequence
from html import escape

from workbench.quality.evaluation.asking import Answer
from workbench.web import markup, widgets
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import folded


def answer_cards(page: Page, answers: Sequence[Answer]) -> str:
    return f'<div class="compare-sides">{"".join(_card(page, answer) for answer in answers)}</div>'


def _card(page: Page, answer: Answer) -> str:
    t, reply = page.t, answer.reply
    parts = [f"<h3>{escape(answer.name)}</h3>"]
    if reply.reasoning:
        parts.append(folded(t("Reasoning"), f"<p>{escape(reply.reasoning)}</p>"))
    parts.append(f'<p class="compare-answer">{escape(reply.text)}</p>')
    if answer.error:
        parts.append(widgets.error_notice(page, answer.error))
    if end := reply.finished:
        figures = [t("{count:,} tokens", count=end.completion_tokens)]
        figures += [t("{rate:,.0f} tokens/s", rate=end.decode_rate)] if end.decode_rate else []
        figures += [t("cut off at the limit")] if end.finish_reason == "length" else []
        parts.append(markup.note(" · ".join(figures)))
    return f'<section class="compare-card">{"".join(parts)}</section>'
