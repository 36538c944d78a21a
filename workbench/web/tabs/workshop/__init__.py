"""The Inspect tab's workshop: write variants of a model, compare them, and run a classifier."""

from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.web.events import QUIET
from workbench.web.page import Page
from workbench.web.tabs.inspect.opening import OpenCheckpoint
from workbench.web.tabs.workshop.classify import ClassifyPanel
from workbench.web.tabs.workshop.compare import ComparePanel
from workbench.web.tabs.workshop.quantize import QuantizePanel


@dataclass(frozen=True)
class Workshop:
    best: gr.State
    """The reference of the comparison's best language model, or None."""
    actions: gr.Row
    """An empty row under the comparison, shown while there is a `best`."""


def build(page: Page, opened: gr.State) -> Workshop | None:
    """`opened` is the Inspect tab's state, whose model prefills the panels. Built in the local profile only."""
    if not page.policy.is_local:
        return None
    with gr.Column(elem_id="workshop"):
        quantize = QuantizePanel(page)
        compare = ComparePanel(page)
        classify = ClassifyPanel(page)

    def prefill(shown: OpenCheckpoint | None) -> Any:
        if shown is None:
            return gr.skip()
        if shown.report.heads:
            return quantize.source.showing(shown.ref), "safetensors", classify.model.showing(shown.ref)
        return quantize.source.showing(shown.ref), "gguf", gr.skip()

    opened.change(prefill, opened, [quantize.source.dropdown, quantize.format, classify.model.dropdown], **QUIET)
    compare.follow(quantize.written)
    return Workshop(compare.best, compare.actions)
