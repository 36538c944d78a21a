"""The selected tensor: its stored parts, statistics, histogram and use of the code range."""

from collections.abc import Iterator
from functools import partial
from html import escape
from itertools import pairwise
from typing import Any

import gradio as gr

from workbench.checkpoints.statistics import Distribution, distribution
from workbench.core.jobs import Job
from workbench.errors import WorkbenchError
from workbench.models.tensor import Tensor, format_shape
from workbench.web import markup, widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.desk import REDRAW, Desk, Opened, require

_QUICK_COUNT = 2_000_000  # fewer values take less time than starting a process


def build(desk: Desk, table: gr.HTML) -> None:
    page, t = desk.page, desk.page.t
    text = widgets.html(elem_id="inspect-values")
    with gr.Row(visible=False) as plots:
        histogram = gr.Plot(show_label=False, min_width=300, elem_id="inspect-histogram")
        codes = gr.Plot(show_label=False, min_width=300, elem_id="inspect-codes")
    hidden = gr.update(visible=False)

    def select(opened: Opened | None, event: gr.EventData) -> Iterator[dict[Any, Any]]:
        heading = ""
        try:
            tensor = _chosen(require(opened), getattr(event, "row", None))
            heading = _heading(tensor)
            require(opened).check_readable()
            if tensor.count <= _QUICK_COUNT:
                found = distribution(tensor)
            else:
                with Job(partial(distribution, tensor)) as job:
                    for progress in job.updates():
                        yield {text: heading + widgets.progress_bar(page, progress), plots: hidden}
                    found = job.result()
        except WorkbenchError as error:
            yield {text: heading + markup.notice("info", t(error)), plots: hidden}
            return
        middles = [(low + high) / 2 for low, high in pairwise(found.edges)]
        code_use = _bars(t("Use of the codes"), list(found.codes), list(found.codes.values()), 1)
        yield {
            text: heading + _figures(t, found),
            plots: gr.update(visible=True),
            histogram: _bars(t("Values (counts on a log scale)"), middles, found.counts, 0),
            codes: gr.update(value=code_use, visible=bool(found.codes)),
        }

    table.select(select, desk.opened, [text, plots, histogram, codes], **REDRAW | {"concurrency_id": "inspect-values"})
    desk.opened.change(lambda: ("", gr.update(visible=False)), None, [text, plots], **REDRAW)


def number(value: float | None, spec: str = ".4g") -> str:
    return "–" if value is None else format(value, spec)


def _chosen(opened: Opened, row: object) -> Tensor:
    if type(row) is not int or not 0 <= row < len(opened.report.tensors):
        raise WorkbenchError("Pick a tensor from the table.")
    return opened.report.tensors[row]


def _heading(tensor: Tensor) -> str:
    parts = " + ".join(f"{part.name} ({part.dtype}, {format_shape(part.shape)})" for part in tensor.parts)
    return f"<h3>{escape(tensor.name[:300])}</h3>{markup.note(parts[:2000])}"


def _figures(t: Translator, found: Distribution) -> str:
    numbers = found.statistics.to_dict()
    labels = {"minimum": t("Minimum"), "maximum": t("Maximum"), "mean": t("Mean"), "deviation": t("Standard deviation")}
    figures = [(label, number(numbers.get(key))) for key, label in labels.items()]
    figures += [
        (t("Zeros"), f"{numbers['zeros']:,}"),
        (t("NaN or infinite"), f"{numbers['nans'] + numbers['infinities']:,}"),
    ]
    if found.codes:
        figures.append((t("Codes used"), f"{sum(map(bool, found.codes.values()))} / {len(found.codes)}"))
    return markup.figures(figures)


def _bars(title: str, positions: list[Any], counts: list[int], colour: int) -> Any:
    import plotly.graph_objects as go

    figure = go.Figure(go.Bar(x=positions, y=counts, marker={"color": markup.PALETTE[colour], "line": {"width": 0}}))
    figure.update_layout(title={"text": title, "font": {"size": 14}}, bargap=0.08)
    return widgets.themed(figure if colour else figure.update_yaxes(type="log", dtick=1), 260)
