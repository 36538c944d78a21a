"""The Inspect tab. Each visitor has one open checkpoint, and every panel redraws when that changes."""

from dataclasses import dataclass

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.inspect import charts, fit, loss, metadata, sources, summary, tensors
from workbench.web.tabs.inspect.opening import CheckpointOpener


@dataclass(frozen=True)
class InspectTab:
    opened: gr.State
    """None, or an `OpenCheckpoint`."""
    actions: gr.Row
    """Empty, for other tabs' buttons."""
    opener: CheckpointOpener


def build(page: Page, tab: gr.Tab) -> InspectTab:
    top = gr.Column()
    opener = CheckpointOpener(page)
    with top:
        sources.build(opener)
    with opener.results:
        actions = summary.build(opener)
        for panel in (tensors, charts, loss, fit, metadata):
            panel.build(opener)
    return InspectTab(opener.opened, actions, opener)
