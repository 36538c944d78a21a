"""The Traces tab: open a profile or a log, and see how the server batched."""

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.traces import sources
from workbench.web.tabs.traces.opening import TraceOpener


def build(page: Page, tab: gr.Tab) -> TraceOpener:
    top = gr.Column()
    opener = TraceOpener(page)
    with top:
        opener.sources = sources.build(page, opener)
    return opener
