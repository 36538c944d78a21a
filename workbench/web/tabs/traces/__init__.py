"""The Traces tab: open a profile or a log, and see how the server batched."""

from dataclasses import dataclass

import gradio as gr

from workbench.web.jobs import Runner
from workbench.web.page import Page
from workbench.web.tabs.traces import sources
from workbench.web.tabs.traces.opening import TraceOpener
from workbench.web.tabs.traces.results import Results


@dataclass(frozen=True)
class TracesTab:
    opener: TraceOpener
    sources: gr.Row
    """An empty row beside the examples, for other tabs' buttons."""
    panels: gr.Column
    """An empty column above the results, for other ways of getting a trace."""


def build(page: Page, tab: gr.Tab) -> TracesTab:
    top = gr.Column()
    runner = Runner(page, "traces-open", at_once=2)
    panels = gr.Column()
    opener = TraceOpener(page, runner, Results(page))
    with top:
        return TracesTab(opener, sources.build(page, opener), panels)
