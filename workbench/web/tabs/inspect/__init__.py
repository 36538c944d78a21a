"""The Inspect tab. Each visitor has one open checkpoint, and every panel redraws when that changes."""

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.inspect import charts, fit, loss, metadata, sources, summary, tensors
from workbench.web.tabs.inspect.opening import CheckpointOpener


def build(page: Page, tab: gr.Tab) -> CheckpointOpener:
    top = gr.Column()
    opener = CheckpointOpener(page)
    with top:
        sources.build(opener)
    with opener.results:
        opener.actions = summary.build(opener)
        for panel in (tensors, charts, loss, fit, metadata):
            panel.build(opener)
    return opener
