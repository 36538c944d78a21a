"""The Traces tab: open a profile or a log, and see how the server batched."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.traces.opening import Opener
from workbench.web.tabs.traces.results import Results
from workbench.web.tabs.traces.sources import Sources


@dataclass(frozen=True)
class TracesTab:
    open_log: Callable[[str, bytes], Iterator[dict[Any, Any]]]
    """A handler that shows a step log, from its display name and its bytes. It yields updates for `outputs`."""
    outputs: list[Any]
    sources: gr.Row
    """An empty row beside the examples, for other tabs' buttons."""
    panels: gr.Column
    """An empty column above the results, for other ways of getting a trace."""


def build(page: Page, tab: gr.Tab) -> TracesTab:
    sources = Sources(page)
    panels = gr.Column()
    results = Results(page)
    opener = Opener(page, results)
    sources.connect(opener)
    return TracesTab(opener.open_log, results.outputs, sources.extra, panels)
