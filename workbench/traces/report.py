"""One HTML file with a trace's figures, findings, requests and charts. It carries plotly.js, so it opens offline."""

import json
from html import escape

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
body { max-width: 1100px; margin: 0 auto; padding: 16px; font: 15px/1.5 system-ui, sans-serif; color: #1f2633; }
h1 { font-size: 1.4rem; } h2 { margin: 24px 0 4px; font-size: 1.05rem; } p { margin: 4px 0; overflow-wrap: anywhere; }
table { border-collapse: collapse; }
td, th { padding: 3px 24px 3px 0; border-bottom: 1px solid #dde1e8; text-align: left; }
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
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"


def html_report(
    trace: Trace, *, before: Trace | None = None, title: str = "", axis: Axis | None = None, say: Translate = str
) -> str:
    """With `before`, the two traces stand side by side."""
    from plotly.offline import get_plotlyjs

    traces = [before, trace] if before else [trace]
    sides = [say(Message("Before")), say(Message("After"))] if before else [""]
    title = escape(title or say(Message("Trace report")))
    body = [f"<h1>{title}</h1>"]
    for side, one in zip(sides, traces, strict=True):
        heading = ": ".join(filter(None, (side, one.name)))
        body += [f"<h2>{escape(heading)}</h2>" if escape(heading) != title else "", *_notes_and_findings(one, say)]
    body.append(overview.table(*(overview.everything(measure(one)) for one in traces)).to_html(say))
    body += [f'<p class="note">{escape(say(overview.TERMS))}</p>', *_requests(traces, sides, say)]
    body += map(_panel, draw_panels(traces, axis or default_axis(trace), say).values())
    return (
        '<!doctype html><html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{title}</title>'
        f"<style>{_STYLE}</style><script>{get_plotlyjs()}</script></head><body>{''.join(body)}</body></html>"
    )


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
    if panel.figure is None:
        return heading
    panel.figure.update_layout(
        height=340, margin={"l": 70, "r": 10, "t": 30, "b": 50}, legend={"orientation": "h", "y": 1.12}
    )
    options = {"displaylogo": False, "responsive": True}
    return heading + panel.figure.to_html(
        full_html=False, include_plotlyjs=False, default_height="340px", config=options
    )
