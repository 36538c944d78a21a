"""The panel that runs a classifier on typed texts."""

import json
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import gradio as gr

from workbench.errors import LimitError
from workbench.quality import Classification, classify
from workbench.quality.classifiers.classification import MAIN_HEAD, ClassifiedText
from workbench.quality.classifiers.classifier import DTYPES
from workbench.quality.report import one_line
from workbench.web import markup
from workbench.web.events import Updates
from workbench.web.page import Page
from workbench.web.tabs.workshop.running import Controls, lines

_EXAMPLE = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "A warm and funny film.\nIt stopped working after two days.",
]
MOST_TEXTS = 200


class ClassifyPanel:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Accordion(t("Classify: run a classifier variant"), open=False, elem_id="classify"):
            self.model = gr.Textbox(
                label=t("Classifier"),
                placeholder=t("A folder in any of the six variants, or a hub id"),
                max_lines=1,
                elem_id="classify-model",
            )
            texts = gr.Textbox(label=t("Texts, one to a line"), lines=3, elem_id="classify-texts")
            with gr.Accordion(t("Device and precision"), open=False), gr.Row():
                device = gr.Dropdown(["cpu", "cuda", "mps"], label=t("Device"), allow_custom_value=True)
                dtype = gr.Dropdown(list(DTYPES), label=t("Run in"))
            self._controls = Controls(page, "classify", t("Classify"))

        self._controls.example.click(None, None, [self.model, texts], js=f"() => {json.dumps(_EXAMPLE)}")
        self._controls.runs(self._prepare, [self.model, texts, device, dtype], self._show, [])

    def _prepare(self, ref: str, typed: str, device: str, dtype: str) -> Callable[..., Any]:
        self._page.policy.check_text(typed or "")
        if len(texts := lines(typed)) > MOST_TEXTS:
            raise LimitError("The page classifies up to {limit} texts at a time. Give fewer.", limit=MOST_TEXTS)
        return partial(classify, ref or "", texts, device=device, dtype=dtype, settings=self._page.settings)

    def _show(self, classification: Classification) -> Updates:
        notes = "".join(markup.notice("info", self._page.t(note)) for note in classification.notes)
        return {self._controls.status: notes + "".join(map(_card, classification.results))}


def _card(result: ClassifiedText) -> str:
    heads = []
    for head, verdict in result.heads.items():
        ranked = sorted(verdict.scores.items(), key=lambda item: -item[1])
        title = verdict.label if head == MAIN_HEAD else f"{head}: {verdict.label}"
        meters = "".join(markup.meter(f"{label} · {share:.2%}", share) for label, share in ranked)
        heads.append(f"<div><b>{escape(title)}</b>{meters}</div>")
    return f'<section class="workshop-card"><p>{escape(one_line(result.text, 300))}</p>{"".join(heads)}</section>'
