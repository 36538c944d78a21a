"""Choosing a request in the table of requests, and marking its steps in the charts: on the page and in a report."""

import json
from html import escape
from math import isnan
from typing import Any, NamedTuple

from workbench.core.tables import HtmlCell, Translate, html_table, scrollable
from workbench.messages import Message
from workbench.traces.breakdown import moments
from workbench.traces.request_rows import request_table, slowest_first, table_title
from workbench.traces.trace import Trace

ROWS_SHOWN = 100
SHADING = {
    "type": "rect",
    "yref": "paper",
    "y0": 0,
    "y1": 1,
    "fillcolor": "rgba(224,84,104,0.1)",
    "line": {"color": "#e05468", "width": 1.5},
}


class Mark(NamedTuple):
    side: int
    """The place of the request's trace among those shown."""
    request: str
    spans: dict[str, tuple[float, float]]
    """Where it ran, on the "time" axis and on the "step" axis, as far as the trace says."""

    @property
    def sentence(self) -> Message:
        if "step" in self.spans:
            first, after = self.spans["step"]
            return Message(
                "Request {request} is marked in the charts: steps {first:,.0f} to {last:,.0f}.",
                request=self.request,
                first=first,
                last=after - 1,
            )
        if self.spans:
            return Message("The time in which request {request} ran is marked in the charts.", request=self.request)
        return Message("The trace does not say when request {request} ran.", request=self.request)

    def shapes(self, axes: list[str | None]) -> list[dict[str, Any]]:
        """For a figure whose sides have these kinds of x axis."""
        if not (span := self.spans.get(axes[self.side] or "")):
            return []
        return [{**SHADING, "xref": ("x", "x2")[self.side], "x0": span[0], "x1": span[1]}]


def marks_of(trace: Trace, side: int) -> list[Mark]:
    """One for each row of the table."""
    requests = slowest_first(trace, ROWS_SHOWN)
    admitted, _, ended = moments(requests)
    marks = []
    for row, label in enumerate(requests["label"]):
        spans = {
            "time": (admitted[row], ended[row]),
            "step": (requests["first_step"][row], requests["last_step"][row] + 1),
        }
        known = {axis: (float(low), float(high)) for axis, (low, high) in spans.items() if not isnan(low + high)}
        marks.append(Mark(side, trace.texts[int(label)][:80], known))
    return marks


def selectable_table(trace: Trace, side: int, lead: str, say: Translate) -> str:
    """The slowest requests as HTML. Each row's button carries its mark, for the script of the page or the report."""
    header, rows = request_table(trace, ROWS_SHOWN).as_text(say)
    lines: list[list[str | HtmlCell]] = []
    for place, ((name, *cells), mark) in enumerate(zip(rows, marks_of(trace, side), strict=True)):
        data = json.dumps({"side": side, "row": place, "spans": mark.spans, "sentence": say(mark.sentence)})
        button = f'<button type="button" aria-pressed="false" data-mark="{escape(data)}">{escape(name)}</button>'
        lines.append([HtmlCell(button), *cells])
    return f"<h3>{escape(lead + say(table_title(trace, ROWS_SHOWN)))}</h3>{scrollable(html_table(header, lines))}"


# Takes a click inside `area`, and returns the mark that is now chosen, null if none is, or undefined if no row was hit.
CHOOSE_ROW = """
function chooseRow(area, event) {
  const button = event.target.closest('tr')?.querySelector('button[data-mark]');
  if (!button) return undefined;
  const chosen = button.getAttribute('aria-pressed') !== 'true';
  for (const other of area.querySelectorAll('button[data-mark]')) other.setAttribute('aria-pressed', 'false');
  button.setAttribute('aria-pressed', String(chosen));
  return chosen ? JSON.parse(button.dataset.mark) : null;
}
"""
