"""The Inspect tab. `Desk` opens checkpoints and keeps each visitor's; every panel redraws when that changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.inspect import charts, fit, loss, metadata, sources, summary, tensors
from workbench.web.tabs.inspect.desk import Desk


@dataclass(frozen=True)
class InspectTab:
    opened: gr.State
    """None, or an `Opened`."""
    actions: gr.Row
    """Empty, for other tabs' buttons."""
    open_trusted: Callable[[str], Iterator[dict[Any, Any]]]
    """A handler that opens a path or hub id that the server vouches for. Never give it a visitor's text."""
    outputs: list[Any]


def build(page: Page, tab: gr.Tab) -> InspectTab:
    top = gr.Column()
    desk = Desk(page)
    with top:
        sources.build(desk)
    with desk.results:
        actions = summary.build(desk)
        tensors.build(desk)
        charts.build(desk)
        loss.build(desk)
        fit.build(desk)
        metadata.build(desk)
    return InspectTab(desk.opened, actions, desk.open_trusted, desk.outputs)
