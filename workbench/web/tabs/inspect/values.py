"""The selected tensor: its stored parts, statistics, histogram and use of the code range."""

from functools import partial
from html import escape
from itertools import pairwise
from typing import Any

import gradio as gr

from workbench.checkpoints.statistics import Distribution, distribution
from workbench.core.formatting import format_number
from workbench.core.offline_page import PALETTE
from workbench.errors import WorkbenchError
from workbench.models.tensor import Tensor, format_shape
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.i18n import Translator
from workbench.web.jobs import Run, Runner
from workbench.web.tabs.inspect.charts import titled
from workbench.web.tabs.inspect.opening import CheckpointOpener, OpenCheckpoint, require

_QUICK_COUNT = 2_000_000  # fewer values take less time than starting a process
# It waits a moment, since the charts have no height until they are drawn.
_INTO_VIEW = """() => { setTimeout(() => {
  document.getElementById('inspect-plots')?.scrollIntoView({block: 'nearest', behavior: 'smooth'});
}, 400); }"""


def build(opener: CheckpointOpener, table: gr.HTML) -> None:
    page, t = opener.page, opener.page.t
    text = widgets.html(elem_id="inspect-values")
    runner = Runner(page, "inspect-values", at_once=4)
    with gr.Row(visible=False, elem_id="inspect-plots") as plots:
        histogram = gr.Plot(show_label=False, min_width=300, elem_id="inspect-histogram")
        codes = gr.Plot(show_label=False, min_width=300, elem_id="inspect-codes")

    def select(run: Run, opened: OpenCheckpoint | None) -> Updates:
        opened = require(opened)
        tensor = _chosen(opened, getattr(run.event, "row", None))
        run.show({text: _heading(tensor), plots: gr.update(visible=False)})
        opened.check_readable()
        found = distribution(tensor) if tensor.count <= _QUICK_COUNT else run.in_process(partial(distribution, tensor))
        middles = [(low + high) / 2 for low, high in pairwise(found.edges)]
        value_bars = _bars(t("Values (counts on a log scale)"), middles, found.counts, PALETTE[0])
        code_bars = _bars(t("Use of the codes"), list(found.codes), list(found.codes.values()), PALETTE[1])
        return {
            text: _heading(tensor) + _figures(t, found),
            plots: gr.update(visible=True),
            histogram: value_bars.update_yaxes(type="log", dtick=1),
            codes: gr.update(value=code_bars, visible=bool(found.codes)),
        }

    runner.on(table.select, select, [opener.opened], [text, plots, histogram, codes]).then(None, js=_INTO_VIEW)
    # Another checkpoint replaces the run, so that the last one's histogram cannot arrive under it.
    runner.on(opener.opened.change, lambda run: {text: "", plots: gr.update(visible=False)}, [], [text, plots])


def _chosen(opened: OpenCheckpoint, row: object) -> Tensor:
    if type(row) is not int or not 0 <= row < len(opened.report.tensors):
        raise WorkbenchError("Pick a tensor from the table.")
    return opened.report.tensors[row]


def _heading(tensor: Tensor) -> str:
    parts = " + ".join(f"{part.name} ({part.dtype}, {format_shape(part.shape)})" for part in tensor.parts)
    return f"<h3>{escape(tensor.name[:300])}</h3>{markup.note(parts[:2000])}"


def _figures(t: Translator, found: Distribution) -> str:
    numbers = found.statistics.to_dict()
    labels = {"minimum": t("Minimum"), "maximum": t("Maximum"), "mean": t("Mean"), "deviation": t("Standard deviation")}
    figures = [(label, format_number(numbers.get(key), ".4g")) for key, label in labels.items()]
    figures += [
        (t("Zeros"), f"{numbers['zeros']:,}"),
        (t("NaN or infinite"), f"{numbers['nans'] + numbers['infinities']:,}"),
    ]
    if found.codes:
        figures.append((t("Codes used"), f"{sum(map(bool, found.codes.values()))} / {len(found.codes)}"))
        meaning = t("A code is the small number stored for a weight. A healthy tensor uses most of the possible ones.")
        return markup.figures(figures) + markup.note(meaning)
    return markup.figures(figures)


def _bars(title: str, positions: list[Any], counts: list[int], colour: str) -> Any:
    import plotly.graph_objects as go

    figure = go.Figure(go.Bar(x=positions, y=counts, marker={"color": colour, "line": {"width": 0}}))
    return titled(figure, title, 260).update_layout(bargap=0.08)
