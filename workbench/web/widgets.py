"""Controls and chart styling that several tabs share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import gradio as gr

from workbench.core.offline_page import PALETTE
from workbench.core.progress import Progress
from workbench.errors import WorkbenchError
from workbench.web import markup
from workbench.web.events import QUIET
from workbench.web.page import Page

_FOLLOW_LINK = "(url) => { if (url) Object.assign(document.createElement('a'), {href: url, download: ''}).click(); }"


def html(value: str = "", **options: Any) -> gr.HTML:
    """A place for `markup`. Without a script it sends no event for each click."""
    return gr.HTML(value, **{"js_on_load": None, **options})


def hidden_text() -> gr.Textbox:
    """Carries a value to or from a script. The class keeps it hidden when Gradio shows its column again."""
    return gr.Textbox(visible="hidden", container=False, elem_classes="wb-hidden")


def progress_bar(page: Page, progress: Progress) -> str:
    share = "" if progress.fraction is None else f" · {progress.fraction:.0%}"
    return markup.meter(page.t(progress.stage) + share, progress.fraction)


def error_notice(page: Page, error: WorkbenchError) -> str:
    return markup.notice("error", page.policy.shown(page.t(error)))


@contextmanager
def errors_as_toasts(page: Page) -> Iterator[None]:
    """For a handler with no place of its own to show an error."""
    try:
        yield
    except WorkbenchError as error:
        # A toast is HTML.
        raise gr.Error(escape(page.policy.shown(page.t(error))), title=page.t("Error"), print_exception=False) from None


def download_button(
    page: Page, label: str, produce: Callable[..., tuple[str, str | bytes]], inputs: Sequence[Any], **options: Any
) -> gr.Button:
    """A button that saves `produce(*inputs)`, a file name and its content, made only when it is clicked."""
    button = gr.Button(label, **{"size": "sm", **options})
    address = hidden_text()

    @functools.wraps(produce)
    def offer(*values: Any) -> str:
        with errors_as_toasts(page):
            return page.downloads.offer(*produce(*values))

    button.click(offer, list(inputs), address, **QUIET).success(None, address, js=_FOLLOW_LINK)
    return button


def themed(figure: Any, height: int = 320) -> Any:
    """Give a Plotly figure the page's look, in colours that read on both themes."""
    grid = "rgba(128,136,152,0.22)"
    figure.update_layout(
        template="none",
        height=height,
        colorway=PALETTE,
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        modebar={"bgcolor": "rgba(0,0,0,0)", "color": "#94a3b8", "activecolor": "#4f7cf0"},
        modebar_remove=["select", "lasso", "zoomin", "autoscale", "pan"],  # each is one more stop for the Tab key
        font={"color": "#7d8594", "size": 12},
        margin={"l": 10, "r": 10, "t": 36, "b": 10},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )
    figure.update_xaxes(gridcolor=grid, zerolinecolor=grid, automargin=True)
    figure.update_yaxes(gridcolor=grid, zerolinecolor=grid, automargin=True)
    return figure
