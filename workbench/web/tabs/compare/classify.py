"""The panel that runs a classifier on typed texts."""

import json
from functools import partial
from html import escape

import gradio as gr

from workbench.core.formatting import one_line
from workbench.errors import LimitError
from workbench.models.inventory import ListedModel
from workbench.quality import classify
from workbench.quality.classifiers.classification import MAIN_HEAD, ClassifiedText
from workbench.quality.classifiers.classifier import DTYPES
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.jobs import Run, Runner
from workbench.web.model_box import ModelBox
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import buttons

_EXAMPLE = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "A warm and funny film.\nIt stopped working after two days.",
]
MOST_TEXTS = 200


class ClassifyPanel:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Accordion(t("Classify: run a classifier variant"), open=False, elem_id="classify"):
            self.model = ModelBox(
                page,
                _can_classify,
                label=t("Classifier"),
                info=t("Pick one, or type a folder in any of the six variants, or a hub id."),
                elem_id="classify-model",
            )
            texts = gr.Textbox(label=t("Texts, one to a line"), lines=3, elem_id="classify-texts")
            with gr.Accordion(t("Device and precision"), open=False), gr.Row():
                device = gr.Dropdown(["cpu", "cuda", "mps"], label=t("Device"), allow_custom_value=True)
                dtype = gr.Dropdown(list(DTYPES), label=t("Run in"))
            with buttons():
                start = gr.Button(t("Classify"), variant="primary", elem_id="classify-start")
                example = gr.Button(t("Fill in an example"), elem_id="classify-example")
            runner, inputs = Runner(page, "classify"), [self.model.dropdown, texts, device, dtype]
            runner.mark_stale_when_changed(inputs)
            self._results = widgets.html(elem_id="classify-results")

        example.click(None, None, [self.model.dropdown, texts], js=f"() => {json.dumps(_EXAMPLE)}")
        runner.on(start.click, self._classify, inputs, [self._results])

    def _classify(self, run: Run, ref: str, typed: str, device: str, dtype: str) -> Updates:
        page = self._page
        page.policy.check_local()
        page.policy.check_text(typed or "")
        texts = [line.strip() for line in (typed or "").splitlines() if line.strip()]
        if len(texts) > MOST_TEXTS:
            raise LimitError("The page classifies up to {limit} texts at a time. Give fewer.", limit=MOST_TEXTS)
        work = partial(classify, self.model.ref(ref), texts, device=device, dtype=dtype, settings=page.settings)
        found = run.in_process(work)
        notes = "".join(markup.notice("info", page.t(note)) for note in found.notes)
        return {self._results: notes + "".join(map(_card, found.results))}


def _can_classify(model: ListedModel) -> bool:
    return model.kind == "classifier"


def _card(result: ClassifiedText) -> str:
    heads = []
    for head, verdict in result.heads.items():
        ranked = sorted(verdict.scores.items(), key=lambda item: -item[1])
        title = verdict.label if head == MAIN_HEAD else f"{head}: {verdict.label}"
        meters = "".join(markup.meter(f"{label} · {share:.2%}", share) for label, share in ranked)
        heads.append(f"<div><b>{escape(title)}</b>{meters}</div>")
    return f'<section class="classify-card"><p>{escape(one_line(result.text, 300))}</p>{"".join(heads)}</section>'
