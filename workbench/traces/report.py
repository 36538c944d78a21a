"""One HTML file with a trace's figures, findings, requests and charts. It carries plotly.js, so it opens offline."""

import json
from html import escape

from workbench.core.offline_page import chart_html, offline_page
from workbench.core.tables import Translate
from workbench.messages import Message
from workbench.traces import overview
from workbench.traces.charts import default_axis
from workbench.traces.drawing import Axis
from workbench.traces.figures import Panel, draw_panels
from workbench.traces.findings import find
from workbench.traces.marks import CHOOSE_ROW, SHADING, selectable_table
from workbench.traces.request_rows import EXPLANATION
from workbench.traces.summary import measure
from workbench.traces.trace import Trace

_STYLE = """
.finding { padding: 8px 12px; border-left: 4px solid #c98a0b; background: #fdf6e7; } .note { color: #5c6575; }
.wb-table { max-height: 320px; overflow: auto; font-size: 0.85rem; }
.wb-table td, .wb-table th { padding-right: 12px; } .wb-table td { white-space: nowrap; cursor: pointer; }
.wb-table th { position: sticky; top: 0; background: white; } tr:has([aria-pressed="true"]) { background: #f9dde1; }
button { padding: 0; border: 0; background: none; color: #2b57c9; font: inherit; text-decoration: underline; }
"""
_MARK_STEPS = """
document.addEventListener('click', (event) => {
  const mark = chooseRow(document, event);
  if (mark === undefined) return;
  document.getElementById('marked').textContent = mark?.sentence ?? '';
  for (const chart of document.querySelectorAll('.js-plotly-plot')) {
    const span = mark?.spans[chart.layout.meta.axes[mark.side]];
    const shapes = span ? [{...shading, xref: ['x', 'x2'][mark.side], x0: span[0], x1: span[1]}] : [];
    Plotly.relayout(chart, {shapes});
  }
});
"""


def html_report(
    trace: Trace, *, before: Trace | None = None, title: str = "", axis: Axis | None = None, say: Translate = str
) -> str:
    """With `before`, the two traces stand side by side."""
    traces = [before, trace] if before else [trace]
    sides = [say(Message("Before")), say(Message("After"))] if before else [""]
    title = title or say(Message("Trace report"))
    body = [f"<h1>{escape(title)}</h1>"]
    for side, one in zip(sides, traces, strict=True):
        heading = ": ".join(filter(None, (side, one.name)))
        body += [f"<h2>{escape(heading)}</h2>" if heading != title else "", *_notes_and_findings(one, say)]
    body.append(overview.table(*(overview.everything(measure(one)) for one in traces)).to_html(say))
    body += [f'<p class="note">{escape(say(overview.TERMS))}</p>', *_requests(traces, sides, say)]
    body += map(_panel, draw_panels(traces, axis or default_axis(trace), say).values())
    return offline_page(title, "".join(body), _STYLE)


def _requests(traces: list[Trace], sides: list[str], say: Translate) -> list[str]:
    tables = [
        selectable_table(trace, place, side and f"{side} · ", say)
        for place, (trace, side) in enumerate(zip(traces, sides, strict=True))
        if len(trace.requests)
    ]
    hint = say(Message("Select a request to mark its steps."))
    notes = f'<p class="note">{escape(say(EXPLANATION))} {escape(hint)}</p><p id="marked" role="status"></p>'
    script = f"<script>const shading = {json.dumps(SHADING)};{CHOOSE_ROW}{_MARK_STEPS}</script>"
    return [*tables, notes, script] if tables else []


def _notes_and_findings(trace: Trace, say: Translate) -> list[str]:
    return [
        f"<p>{escape(overview.filters_line(trace, say))}</p>",
        f"<p>{escape(say(overview.fidelity_line(trace)))}</p>",
        *(f'<p class="note">{escape(say(note))}</p>' for note in trace.notes),
        *(_finding(say(one.title), f"{say(one.evidence)} {say(one.advice)}") for one in find(trace)),
    ]


def _finding(title: str, text: str) -> str:
    return f'<p class="finding"><b>{escape(title)}</b> {escape(text)}</p>'


def _panel(panel: Panel) -> str:
    heading = f'<h2>{escape(panel.title)}</h2><p class="note">{escape(panel.caption)}</p>'
    return heading if panel.figure is None else heading + chart_html(panel.figure)
